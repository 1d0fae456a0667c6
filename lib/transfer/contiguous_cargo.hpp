// One range of pageable memory as the cargo of a ring.
#pragma once

#include <cstddef>

#include "cuda/errors.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

class ContiguousCargo final : public Cargo {
public:
  ContiguousCargo(const std::byte* from, std::byte* to, Direction direction) noexcept
      : from_(from), to_(to), uploads_(direction == Direction::upload) {}

  void move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching caching) override {
    move_bytes(uploads_ ? slot : to_ + offset, uploads_ ? from_ + offset : slot, bytes, caching);
  }
  void queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) override {
    check(cudaMemcpyAsync(uploads_ ? to_ + offset : slot, uploads_ ? slot : from_ + offset, bytes,
                          cudaMemcpyDefault, stream),
          "cudaMemcpyAsync", bytes);
  }
  [[nodiscard]] DeviceSide device_side() const noexcept override { return DeviceSide::copy_engine; }

private:
  const std::byte* from_;
  std::byte* to_;
  bool uploads_;
};

}  // namespace gpubuf::detail
