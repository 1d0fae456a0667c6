// Rows as the cargo of a ring: end to end in it, and spread or gathered by a kernel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <gpubuf/detail/pitched_operand.hpp>

#include "cuda/errors.hpp"
#include "cuda/kernels.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

/// A side with no gaps has a pitch of 0.
class RowsCargo final : public Cargo {
public:
  RowsCargo(const Rows& host, const Rows& device, const Box& box, Direction direction,
            std::size_t host_span) noexcept
      : host_(host),
        device_(device),
        box_(box),
        uploads_(direction == Direction::upload),
        all_rows_{host.data, nullptr, host_span} {}

  void move(std::size_t offset, std::size_t bytes, std::byte* slot, Caching caching) override {
    const auto move_part = [&](std::byte* place, std::size_t size) {
      move_bytes(uploads_ ? slot : place, uploads_ ? place : slot, size, caching);
      slot += size;
      bytes -= size;
    };
    if (host_.pitch == 0) return move_part(host_.data + offset, bytes);
    const std::size_t last_row = (offset + bytes - 1) / box_.width;
    for (std::size_t row = offset / box_.width, column = offset % box_.width; bytes != 0;
         ++row, column = 0) {
      // The CPU's own prefetcher gives up on a pitch of a page or more.
      __builtin_prefetch(host_.at(std::min(row + lookahead, last_row), box_.height));
      move_part(host_.at(row, box_.height) + column, std::min(box_.width - column, bytes));
    }
  }

  void queue(std::size_t offset, std::size_t bytes, std::byte* slot, cudaStream_t stream) override {
    const Rows ring{slot, 0, 0};
    const Rows device = device_.pitch != 0 ? device_ : Rows{device_.data + offset, 0, 0};
    const RowsJob job{
        uploads_ ? ring : device, uploads_ ? device : ring, box_.width, box_.height, offset, bytes};
    check(launch_rows(job, stream), "cudaLaunchKernel");
  }

  [[nodiscard]] DeviceSide device_side() const noexcept override { return DeviceSide::kernel; }
  [[nodiscard]] std::span<const CopyPiece> sources() const noexcept override {
    return {&all_rows_, 1};
  }

private:
  static constexpr std::size_t lookahead = 8;

  Rows host_;
  Rows device_;
  Box box_;
  bool uploads_;
  CopyPiece all_rows_;  // the gaps too
};

}  // namespace gpubuf::detail
