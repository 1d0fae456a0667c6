// The memory of a user's kernel.
#include <gpubuf/launch.hpp>

#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "lifetime/stream_call.hpp"
#include "order/stream_table.hpp"
#include "pinned/pinned_pool_state.hpp"

namespace gpubuf::detail {
namespace {

void queue_or_throw(const Launch& launch, cudaStream_t stream) {
  const cudaError_t result = launch.queue(launch, stream);
  if (result == cudaSuccess) return;
  const auto& [grid, block, shared_bytes] = launch.shape;
  throw CudaError(
      result, "cudaLaunchKernel",
      formatted("a grid of ({}, {}, {}), blocks of ({}, {}, {}) and {} bytes of shared memory",
                grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes));
}

}  // namespace

void run_launch(const Launch& launch, std::initializer_list<ArgumentMemory> memory,
                const Stream& stream) {
  bool seen_live = false;
  const StreamRef state = resolve(stream, seen_live);
  bool at_home = true;
  for (const auto& [data, ticket] : memory) {
    check_ticket(ticket);
    if (data != nullptr && Sleeper::any()) Sleeper::require_awake(data);
    at_home &= ticket.record == nullptr || ticket.record->home == &*state;
  }
  // With nothing to wait for or to record, no call here could spoil a capture.
  if (at_home && ActiveStream(*state, seen_live).is_live()) {
    const ContextScope scope(state->context().handle());
    return queue_or_throw(launch, state->handle());
  }
  StreamCall call(stream);
  for (const ArgumentMemory& each : memory) call.touch(each.ticket.record);
  queue_or_throw(launch, call.handle());
}

Allocation map_host(const void* data, std::size_t bytes) {
  if (bytes == 0) return {};
  check_array(data, bytes, 1, 1);
  Allocation mapped{const_cast<void*>(data), {nullptr, 0, current_device_number()}};
  if (PoolBlock* const block = PinnedPoolState::find(data, bytes)) {
    mapped.ticket.record = block;
    mapped.ticket.generation = block->generation.load(std::memory_order_relaxed);
    return mapped;
  }
  const PointerKind kind = kind_of_host_memory(data, bytes);
  if (kind == PointerKind::pageable ||
      pointer_info(static_cast<const std::byte*>(data) + bytes - 1).kind != kind) {
    if (traits_of(mapped.ticket.device).uses_host_page_tables) return mapped;
    refuse(
        "mapped_view needs pinned memory, such as a PinnedVector, but the {} bytes at {} are not "
        "all pinned",
        bytes, data);
  }
  if (kind == PointerKind::pinned) {
    const CallScope scope(Context::of(mapped.ticket.device));
    check(cudaHostGetDevicePointer(&mapped.data, mapped.data, 0), "cudaHostGetDevicePointer");
  }
  return mapped;
}

}  // namespace gpubuf::detail
