// One range of pageable memory as the cargo of a ring.
#pragma once

#include <cstddef>

#include "cuda/errors.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

class ContiguousCargo final : public Cargo {
public:
  ContiguousCargo(const std::byte* from, std::byte* to, std::size_t bytes,
                  Direction direction) noexcept
      : whole_{from, to, bytes}, uploads_(direction == Direction::upload) {}

  void move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching caching) override {
    move_bytes(uploads_ ? slot : whole_.to + offset, uploads_ ? whole_.from + offset : slot, bytes,
               caching);
  }
  void queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) override {
    check(cudaMemcpyAsync(uploads_ ? whole_.to + offset : slot,
                          uploads_ ? slot : whole_.from + offset, bytes, cudaMemcpyDefault, stream),
          "cudaMemcpyAsync", bytes);
  }
  [[nodiscard]] DeviceSide device_side() const noexcept override { return DeviceSide::copy_engine; }
  [[nodiscard]] std::span<const CopyPiece> sources() const noexcept override {
    return {&whole_, 1};
  }

private:
  CopyPiece whole_;
  bool uploads_;
};

}  // namespace gpubuf::detail
