#include <algorithm>
#include <climits>
#include <gpubuf/copy.hpp>
#include <stdexcept>
#include <vector>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "staging/staging_memory.hpp"
#include "transfer/route.hpp"
#include "transfer/rows_cargo.hpp"
#include "transfer/segments.hpp"
#include "transfer/upload_ahead.hpp"

namespace gpubuf::detail {
namespace {

// Narrower rows cost more to describe than to copy, and less than this is not worth the threads.
constexpr std::size_t narrowest_packed_row = 256;
constexpr std::size_t smallest_packed_copy = 1 * mib;
// CUDA takes 35 ns or more for each narrower row, which from here on adds up to more than a ring.
constexpr std::size_t fewest_narrow_rows = 1024;
constexpr std::size_t rows_per_round = 32 * 1024;

/// Rows, in bytes.
struct Rows {
  Operand whole;  // from the first row's start to the last one's end
  std::size_t pitch;

  [[nodiscard]] Operand row(std::size_t index, std::size_t width) const noexcept {
    return {whole.data + index * pitch, width, whole.ticket, whole.on_device};
  }
};

Rows rows_of(Operand side, const char* name, std::size_t pitch, const Rectangle& shape,
             std::size_t element_bytes) {
  if (pitch < shape.width) {
    throw std::invalid_argument(formatted("gpubuf: the {}'s pitch, {}, is less than the width, {}",
                                          name, pitch, shape.width));
  }
  if (shape.width == 0 || shape.height == 0) return {{}, 0};
  const std::size_t width = byte_size(shape.width, element_bytes);
  const std::size_t pitch_bytes = shape.height == 1 ? width : byte_size(pitch, element_bytes);
  const std::size_t needed = byte_size(shape.height - 1, pitch_bytes) + width;
  if (needed > side.bytes) {
    throw std::invalid_argument(formatted(
        "gpubuf: {} rows of {} elements at a pitch of {} need {} elements, but the {} has {}",
        shape.height, shape.width, pitch, needed / element_bytes, name,
        side.bytes / element_bytes));
  }
  check_array(side.data, side.bytes, element_bytes, 1);
  side.bytes = needed;
  return {side, pitch_bytes};
}

// Rows may interleave, as the two halves of one image do.
void check_apart(const Rows& from, const Rows& to, std::size_t width, std::size_t height) {
  auto a = reinterpret_cast<std::uintptr_t>(from.whole.data);
  auto b = reinterpret_cast<std::uintptr_t>(to.whole.data);
  if (a + from.whole.bytes <= b || b + to.whole.bytes <= a) return;
  for (std::size_t i = 0, j = 0; i < height && j < height;) {
    if (a + width <= b) {
      a += from.pitch;
      ++i;
    } else if (b + width <= a) {
      b += to.pitch;
      ++j;
    } else {
      throw std::invalid_argument(
          formatted("gpubuf: source row {} and destination row {} overlap", i, j));
    }
  }
}

void pack_rows(const Rows& from, const Rows& to, std::size_t width, std::size_t height,
               StreamCall& call) {
  std::vector<Segment> rows;
  for (std::size_t i = 0; i < height; rows.clear()) {
    for (; i < height && rows.size() < rows_per_round; ++i) {
      rows.push_back({from.row(i, width).data, to.row(i, width).data, width});
    }
    copy_pageable(rows, to.whole.on_device ? Direction::upload : Direction::download, call);
  }
}

[[nodiscard]] bool pack_narrow_rows(const Rows& from, const Rows& to, std::size_t width,
                                    std::size_t height, const ActiveStream& stream) {
  const bool uploads = to.whole.on_device;
  const Direction direction = uploads ? Direction::upload : Direction::download;
  const Rows& host = uploads ? from : to;
  const Rows& device = uploads ? to : from;
  RowsCargo cargo({host.whole.data, host.pitch}, {device.whole.data, device.pitch}, width,
                  direction);
  const std::size_t bytes = width * height;
  if (uploads &&
      should_upload_ahead(std::array{CopyPiece{host.whole.data, nullptr, host.whole.bytes}}, bytes,
                          stream))
    return upload_ahead(cargo, bytes, 0, stream);
  stream.synchronize();
  return run_ring(cargo, bytes, direction, stream, Completion::queued);
}

void queue_rows(const Rows& from, const Rows& to, std::size_t width, std::size_t height,
                StreamCall& call) {
  if (crosses_devices(from.whole, to.whole) || std::max(from.pitch, to.pitch) > INT_MAX) {
    for (std::size_t i = 0; i < height; ++i) {
      queue_copy(from.row(i, width), to.row(i, width), call, Completion::queued);
    }
    return;
  }
  const Route route = choose_route(from.whole, to.whole, call.stream(), classify);
  route.protect(call);
  const bool pageable = route.kind == Route::Kind::pageable;
  if (pageable && width >= narrowest_packed_row && width * height >= smallest_packed_copy &&
      staging_limit() != 0) {
    return pack_rows(from, to, width, height, call);
  }
  if (pageable && width < narrowest_packed_row && height >= fewest_narrow_rows &&
      staging_limit() != 0 && pack_narrow_rows(from, to, width, height, call.stream())) {
    return;
  }
  const cudaError_t result = cudaMemcpy2DAsync(to.whole.data, to.pitch, from.whole.data, from.pitch,
                                               width, height, cudaMemcpyDefault, call.handle());
  if (!route.has_host()) return check(result, "cudaMemcpy2DAsync", width * height);
  if (!check_copy_result(result, "cudaMemcpy2DAsync", width * height, call.stream())) {
    return pack_rows(from, to, width, height, call);
  }
  if (pageable) finish_with_pageable(route.direction, call.stream());
}

}  // namespace

void copy_2d(const Operand& source, const Operand& destination, std::size_t element_bytes,
             const Rectangle& elements, const Stream& stream) {
  check_operands(source, destination);
  const Rows from = rows_of(source, "source", elements.source_pitch, elements, element_bytes);
  const Rows to =
      rows_of(destination, "destination", elements.destination_pitch, elements, element_bytes);
  if (from.whole.bytes == 0) return;
  const std::size_t width = elements.width * element_bytes;
  if (from.pitch == width && to.pitch == width) {
    return copy(from.whole, to.whole, element_bytes, stream, Completion::queued);
  }
  check_apart(from, to, width, elements.height);
  call_on(device_for(source, destination, stream), stream,
          [&](StreamCall& call) { queue_rows(from, to, width, elements.height, call); });
}

}  // namespace gpubuf::detail
