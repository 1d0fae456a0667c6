// Narrow rows as the cargo of a ring: end to end in it, and spread or gathered by a kernel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "cuda/errors.hpp"
#include "cuda/kernels.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

class RowsCargo final : public Cargo {
public:
  struct Side {
    std::byte* data;
    std::size_t pitch;
  };

  RowsCargo(Side host, Side device, std::size_t width, Direction direction) noexcept
      : host_(host), device_(device), width_(width), uploads_(direction == Direction::upload) {}

  void move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching caching) override {
    if (host_.pitch == width_) {
      std::byte* const place = host_.data + offset;
      return move_bytes(uploads_ ? slot : place, uploads_ ? place : slot, bytes, caching);
    }
    const std::size_t last_row = (offset + bytes - 1) / width_;
    for (std::size_t row = offset / width_, column = offset % width_; bytes != 0;
         ++row, column = 0) {
      // The CPU's own prefetcher gives up on a pitch of a page or more.
      __builtin_prefetch(host_.data + std::min(row + lookahead, last_row) * host_.pitch);
      std::byte* const place = host_.data + row * host_.pitch + column;
      const std::size_t size = std::min(width_ - column, bytes);
      std::memcpy(uploads_ ? slot : place, uploads_ ? place : slot, size);
      slot += size;
      bytes -= size;
    }
  }

  void queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) override {
    const RowsJob job{slot,
                      bytes,
                      device_.data + offset / width_ * device_.pitch,
                      offset % width_,
                      width_,
                      device_.pitch,
                      uploads_};
    check(launch_rows(job, stream), "cudaLaunchKernel");
  }

  [[nodiscard]] DeviceSide device_side() const noexcept override { return DeviceSide::kernel; }

private:
  static constexpr std::size_t lookahead = 8;

  Side host_;
  Side device_;
  std::size_t width_;
  bool uploads_;
};

}  // namespace gpubuf::detail
