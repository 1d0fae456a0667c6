// Copies of rows, in two dimensions or three.
#include <algorithm>
#include <climits>
#include <gpubuf/copy.hpp>
#include <gpubuf/detail/pitched_operand.hpp>
#include <string>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "copy/route.hpp"
#include "copy/rows_cargo.hpp"
#include "cuda/errors.hpp"
#include "staging/stage.hpp"
#include "staging/staging_memory.hpp"

namespace gpubuf::detail {
namespace {

// Less than this is not worth the threads.
constexpr std::size_t smallest_packed_copy = 1 * mib;
// CUDA takes 35 ns or more for each narrow row, which from here on adds up to more than a kernel.
constexpr std::size_t widest_narrow_row = 255;
constexpr std::size_t fewest_narrow_rows = 1024;

struct Side {
  Operand whole;  // from the first row's start to the last one's end
  std::size_t pitch;
  std::size_t slice_pitch;

  [[nodiscard]] Rows rows() const noexcept { return {whole.data, pitch, slice_pitch}; }
  [[nodiscard]] Rows for_kernel(const Box& box) const noexcept {
    return whole.bytes == box.bytes() ? Rows{whole.data, 0, 0} : rows();
  }
  [[nodiscard]] Operand row(std::size_t index, const Box& box) const noexcept {
    return {rows().at(index, box.height), box.width, whole.ticket, whole.on_device};
  }
};

struct RowsCopy {
  Side from;
  Side to;
  Box box;
};

std::string text_of(ExtentList extents) { return formatted("({})", joined(extents)); }

// Into the fewest dimensions.
void simplify(RowsCopy& copy) {
  auto& [from, to, box] = copy;
  for (int round = 0; round < 2; ++round) {
    if (box.height != 1 && (from.pitch != box.width || to.pitch != box.width)) break;
    box = {box.width * box.height, box.depth, 1};
    for (Side* const side : {&from, &to}) side->pitch = side->slice_pitch;
  }
  const auto is_even = [&](const Side& side) {
    return side.slice_pitch == side.pitch * copy.box.height;
  };
  if (is_even(from) && is_even(to)) box = {box.width, box.height * box.depth, 1};
  if (box.depth != 1) return;
  for (Side* const side : {&from, &to}) side->slice_pitch = side->pitch * box.height;
}

// Whether two boxes of one layout, `distance` apart, share a byte.
bool boxes_meet(std::size_t distance, const Side& layout, const Box& box) {
  const auto gap = [](std::size_t a, std::size_t b) { return a < b ? b - a : a - b; };
  for (std::size_t z = distance / layout.slice_pitch, last = z + 1; z <= last; ++z) {
    const std::size_t rest = gap(distance, z * layout.slice_pitch);
    for (const std::size_t y : {rest / layout.pitch, rest / layout.pitch + 1}) {
      if (z < box.depth && y < box.height && gap(rest, y * layout.pitch) < box.width) return true;
    }
  }
  return false;
}

// Rows may interleave, as the two halves of one image do.
void check_apart(const RowsCopy& copy) {
  const auto& [from, to, box] = copy;
  const std::uintptr_t a = detail::to_address(from.whole.data);
  const std::uintptr_t b = detail::to_address(to.whole.data);
  if (a + from.whole.bytes <= b || b + to.whole.bytes <= a) return;
  if (from.pitch == to.pitch && from.slice_pitch == to.slice_pitch &&
      !boxes_meet(std::max(a, b) - std::min(a, b), from, box)) {
    return;
  }
  for (std::size_t i = 0, j = 0; std::max(i, j) < box.height * box.depth;) {
    const std::byte* const source = from.row(i, box).data;
    const std::byte* const destination = to.row(j, box).data;
    refuse_if(source + box.width > destination && destination + box.width > source,
              "source row {} and destination row {} overlap", i, j);
    ++(source < destination ? i : j);
  }
}

[[nodiscard]] bool try_pack(const RowsCopy& copy, Direction direction, const ActiveStream& stream,
                            Completion completion) {
  if (staging_limit() == 0) return false;
  const bool uploads = direction == Direction::upload;
  const Side& host = uploads ? copy.from : copy.to;
  const Side& device = uploads ? copy.to : copy.from;
  RowsCargo cargo(host.for_kernel(copy.box), device.for_kernel(copy.box), copy.box, direction,
                  host.whole.bytes);
  return try_stage(cargo, copy.box.bytes(), direction, stream, completion);
}

// One call for each slice, or for each row of a slice if those are fewer. False if CUDA refuses the
// host's range.
[[nodiscard]] bool try_copy_planes(RowsCopy copy, const Route& route, const StreamCall& call) {
  auto& [from, to, box] = copy;
  if (box.depth > box.height) {
    std::swap(box.depth, box.height);
    for (Side* const side : {&from, &to}) std::swap(side->pitch, side->slice_pitch);
  }
  if (std::max(from.pitch, to.pitch) > INT_MAX) return false;
  for (std::size_t z = 0; z < box.depth; ++z) {
    const cudaError_t result = cudaMemcpy2DAsync(
        to.whole.data + z * to.slice_pitch, to.pitch, from.whole.data + z * from.slice_pitch,
        from.pitch, box.width, box.height, cudaMemcpyDefault, call.handle());
    if (!route.has_host()) check(result, "cudaMemcpy2DAsync", box.bytes());
    if (!check_copy_result(result, "cudaMemcpy2DAsync", box.bytes(), call.stream())) return false;
  }
  return true;
}

void queue_rows(const RowsCopy& copy, StreamCall& call, Completion completion) {
  const auto& [from, to, box] = copy;
  const Route route = choose_route(from.whole, to.whole, call.stream(), classify);
  route.protect(call);
  const bool pageable = route.kind == Route::Kind::pageable;
  const bool is_slow_in_cuda =
      box.depth > 1 ||
      (route.has_host() && box.width <= widest_narrow_row && box.height >= fewest_narrow_rows);
  if (is_slow_in_cuda && route.kernel_can_copy()) {
    const RowsJob job{from.for_kernel(box), to.for_kernel(box), box.width, box.height, 0,
                      box.bytes()};
    return check(launch_rows(job, call.handle()), "cudaLaunchKernel", box.bytes());
  }
  const auto packed = [&] {
    return route.has_host() && call.stream().is_live() &&
           try_pack(copy, route.direction, call.stream(), completion);
  };
  const bool may_block = pageable || completion == Completion::finished;
  const bool is_for_ring = is_slow_in_cuda || (pageable && box.bytes() >= smallest_packed_copy);
  if (may_block && is_for_ring && packed()) return;
  if (route.kind != Route::Kind::peer && try_copy_planes(copy, route, call)) {
    if (pageable) finish_with_pageable(route.direction, call.stream());
  } else if (!packed()) {
    for (std::size_t i = 0; i < box.height * box.depth; ++i)
      queue_copy(from.row(i, box), to.row(i, box), call, Completion::queued);
  }
}

void copy_rows(RowsCopy rows, const Stream& stream, Completion completion) {
  const Operand& source = rows.from.whole;
  const Operand& destination = rows.to.whole;
  if (source.bytes == rows.box.bytes() && destination.bytes == source.bytes)
    return copy(source, destination, 1, stream, completion);
  check_operands(source, destination);
  for (const Operand* const side : {&source, &destination})
    check_array(side->data, side->bytes, 1, 1);
  simplify(rows);
  check_apart(rows);
  call_on(device_for(source, destination, stream), stream, [&](StreamCall& call) {
    if (completion == Completion::finished) call.stream().require_live("a copy that waits");
    queue_rows(rows, call, completion);
    if (completion == Completion::finished) call.finish();
  });
}

Side side_of(Operand range, const char* name, std::size_t pitch, const Rectangle& shape,
             std::size_t element_bytes) {
  refuse_if(pitch < shape.width, "the {}'s pitch, {}, is less than the width, {}", name, pitch,
            shape.width);
  if (shape.width == 0 || shape.height == 0)
    return {{nullptr, 0, range.ticket, range.on_device}, 0, 0};
  const std::size_t width = byte_size(shape.width, element_bytes);
  const std::size_t pitch_bytes = shape.height == 1 ? width : byte_size(pitch, element_bytes);
  const std::size_t needed = byte_size(shape.height - 1, pitch_bytes) + width;
  if (needed > range.bytes) {
    refuse("{} rows of {} elements at a pitch of {} need {} elements, but the {} has {}",
           shape.height, shape.width, pitch, needed / element_bytes, name,
           range.bytes / element_bytes);
  }
  range.bytes = needed;
  return {range, pitch_bytes, 0};
}

}  // namespace

void copy_2d(const Operand& source, const Operand& destination, std::size_t element_bytes,
             const Rectangle& elements, const Stream& stream) {
  copy_rows(
      {side_of(source, "source", elements.source_pitch, elements, element_bytes),
       side_of(destination, "destination", elements.destination_pitch, elements, element_bytes),
       {elements.width * element_bytes, elements.height, 1}},
      stream, Completion::queued);
}

void copy_pitched(const PitchedOperand& source, const PitchedOperand& destination,
                  const Stream& stream, Completion completion) {
  const bool has_dense_side = source.extents.size() != destination.extents.size();
  const Box box = (source.extents.size() > 1 ? source : destination).box();
  if (has_dense_side ? source.box().bytes() != destination.box().bytes()
                     : !std::ranges::equal(source.extents, destination.extents)) {
    refuse(
        "a copy needs equal extents, or a dense range of as many elements, but the source has {} "
        "and the destination {}",
        text_of(source.extents), text_of(destination.extents));
  }
  const auto side = [&](const PitchedOperand& operand) {
    return operand.extents.size() > 1 ? Side{operand.whole, operand.pitch, operand.slice_pitch}
                                      : Side{operand.whole, box.width, box.width * box.height};
  };
  copy_rows({side(source), side(destination), box}, stream, completion);
}

std::size_t check_layout(ExtentList extents, std::size_t element_bytes, std::size_t alignment,
                         std::size_t pitch, std::size_t slice_pitch, std::size_t room) {
  const auto reject = [&](const std::string& why) {
    refuse("extents of {}, with elements of {} bytes, rows {} bytes apart{}, {}", text_of(extents),
           element_bytes, pitch,
           extents.size() > 2 ? formatted(" and slices {} apart", slice_pitch) : "", why);
  };
  byte_size(extents.back(), element_bytes);
  const Box box = PitchedOperand{{}, extents, element_bytes, pitch, slice_pitch}.box();
  if (box.width == 0 || box.height == 0 || box.depth == 0) return 0;
  if (pitch < box.width) reject("have rows that overlap");
  const std::size_t slice = byte_size(box.height, pitch) - pitch + box.width;
  if (box.depth > 1 && slice_pitch < slice) reject("have slices that overlap");
  if ((pitch | slice_pitch) % alignment != 0)
    reject(formatted("break the elements' alignment of {}", alignment));
  const std::size_t bytes = (box.depth > 1 ? byte_size(box.depth - 1, slice_pitch) : 0) + slice;
  if (bytes > room) reject(formatted("need {} bytes, but there are {}", bytes, room));
  return bytes;
}

void throw_bad_tile(ExtentList origin, ExtentList tile, ExtentList extents) {
  refuse<std::out_of_range>("a subview of {} at {} is not within extents of {}", text_of(tile),
                            text_of(origin), text_of(extents));
}

void throw_odd_pitch(std::size_t pitch, std::size_t slice_pitch, std::size_t element_bytes) {
  refuse(
      "strides count elements, and pitches of {} and {} bytes are not both multiples of an "
      "element's {}",
      pitch, slice_pitch, element_bytes);
}

}  // namespace gpubuf::detail
