// Rows with gaps as one side of a transfer, in bytes, and the checks of such a layout.
#pragma once

#include <cstddef>
#include <gpubuf/detail/completion.hpp>
#include <gpubuf/detail/operand.hpp>
#include <gpubuf/stream.hpp>
#include <span>

#pragma GCC visibility push(default)

namespace gpubuf::detail {

/// Slices of `height` rows of `width` bytes.
struct Box {
  std::size_t width;
  std::size_t height;
  std::size_t depth;

  [[nodiscard]] std::size_t bytes() const noexcept { return width * height * depth; }
};

/// Extents in elements, outermost first: one for a dense range, else two or three.
using ExtentList = std::span<const std::size_t>;

struct PitchedOperand {
  Operand whole;  // from the first row's start to the last one's end
  ExtentList extents;
  std::size_t element_bytes;
  std::size_t pitch;
  std::size_t slice_pitch;

  [[nodiscard]] Box box() const noexcept {
    const std::size_t rank = extents.size();
    return {extents.back() * element_bytes, rank > 1 ? extents[rank - 2] : 1,
            rank > 2 ? extents[0] : 1};
  }
};

/// How many bytes the layout spans. Throws unless it is one of such elements, with no overlap, in
/// at most `room` bytes.
std::size_t check_layout(ExtentList extents, std::size_t element_bytes, std::size_t alignment,
                         std::size_t pitch, std::size_t slice_pitch, std::size_t room);
[[noreturn]] void throw_bad_tile(ExtentList origin, ExtentList tile, ExtentList extents);
[[noreturn]] void throw_odd_pitch(std::size_t pitch, std::size_t slice_pitch,
                                  std::size_t element_bytes);

void copy_pitched(const PitchedOperand& source, const PitchedOperand& destination,
                  const Stream& stream, Completion completion);
void fill_pitched(const PitchedOperand& destination, const void* pattern, std::size_t pattern_bytes,
                  const Stream& stream);

}  // namespace gpubuf::detail

#pragma GCC visibility pop
