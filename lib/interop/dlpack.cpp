// The part of <gpubuf/dlpack.hpp> that needs no dlpack.h.
#include <algorithm>
#include <gpubuf/detail/checks.hpp>
#include <gpubuf/detail/dlpack_device.hpp>
#include <gpubuf/detail/dlpack_layout.hpp>
#include <span>
#include <stdexcept>

#include "base/text.hpp"
#include "cuda/pointers.hpp"
#include "lifetime/stream_call.hpp"
#include "order/stream_table.hpp"

namespace gpubuf::detail {
namespace {

using Extents = std::span<const std::int64_t>;

/// Leaves zeros out of the overflow check, so that the strides of an empty tensor fit too.
std::size_t element_count(Extents shape) {
  std::size_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) {
      throw std::invalid_argument(formatted("the shape ({}) has a negative extent", joined(shape)));
    }
    if (extent == 0) continue;
    if (static_cast<std::size_t>(extent) > max_object_bytes / count) {
      throw std::length_error(formatted("the shape ({}) has too many elements", joined(shape)));
    }
    count *= static_cast<std::size_t>(extent);
  }
  return std::ranges::count(shape, 0) != 0 ? 0 : count;
}

std::vector<std::int64_t> strides_of(Extents shape) {
  std::vector<std::int64_t> strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace

std::vector<std::int64_t> row_major_strides(const std::vector<std::int64_t>& shape,
                                            std::size_t count) {
  if (const std::size_t wanted = element_count(shape); wanted != count) {
    throw std::invalid_argument(formatted("the shape ({}) has {} elements, but the buffer has {}",
                                          joined(shape), wanted, count));
  }
  return strides_of(shape);
}

std::size_t compact_count(int dimensions, const std::int64_t* shape, const std::int64_t* strides) {
  if (dimensions < 0 || (dimensions > 0 && shape == nullptr)) {
    throw std::invalid_argument(formatted("a tensor with ndim {} has no shape", dimensions));
  }
  const Extents extents(shape, static_cast<std::size_t>(dimensions));
  const std::size_t count = element_count(extents);
  if (count == 0 || strides == nullptr) return count;

  const std::vector<std::int64_t> compact = strides_of(extents);
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    // The stride of an axis of one element is never used, and producers put anything there.
    if (extents[axis] == 1 || strides[axis] == compact[axis]) continue;
    throw std::invalid_argument(
        formatted("a tensor of shape ({}) has strides ({}), not ({}): make it contiguous first",
                  joined(extents), joined(Extents(strides, extents.size())), joined(compact)));
  }
  return count;
}

MemoryKind memory_kind(const void* data, int device) {
  const PointerKind kind = pointer_info(data).kind;
  if (kind == PointerKind::pinned) return MemoryKind::pinned;
  // Where the device reaches ordinary memory, that is like managed memory to a consumer.
  const bool is_ordinary = kind == PointerKind::pageable && traits_of(device).uses_host_page_tables;
  return kind == PointerKind::managed || is_ordinary ? MemoryKind::managed : MemoryKind::device;
}

Stream tensor_stream(const Stream& stream, int device) { return default_stream_on(device, stream); }

void announce_consumer(const Ticket& ticket, const Stream& stream) {
  StreamCall call(stream);
  StreamState& state = call.stream().state();
  if (state.kind() != StreamState::Kind::raw) return call.open_use(*ticket.record);
  call.touch(ticket.record);
  if (ticket.record->home != &state) ticket.record->need_uses().lose_track_of(state);
}

}  // namespace gpubuf::detail
