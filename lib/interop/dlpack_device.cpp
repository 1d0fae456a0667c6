#include <gpubuf/detail/dlpack_device.hpp>

#include "cuda/pointers.hpp"
#include "lifetime/stream_call.hpp"
#include "order/stream_table.hpp"

namespace gpubuf::detail {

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
