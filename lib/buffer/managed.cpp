// The Managed policy, and prefetching.
#include <gpubuf/managed.hpp>
#include <stdexcept>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "buffer/managed_cache.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "lifetime/stream_call.hpp"
#include "order/stream_table.hpp"

namespace gpubuf {

using namespace detail;

namespace {

bool can_prefetch(int device) {
  int concurrent = 0;
  check(cudaDeviceGetAttribute(&concurrent, cudaDevAttrConcurrentManagedAccess, device),
        "cudaDeviceGetAttribute");
  return concurrent != 0;
}

cudaError_t queue_prefetch(RawView memory, PrefetchTo target, const StreamCall& call) {
  const bool to_host = target == PrefetchTo::host;
#if CUDART_VERSION >= 13000
  cudaMemLocation location{};
  location.type = to_host ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
  location.id = to_host ? 0 : call.device();
  return cudaMemPrefetchAsync(memory.data, memory.size_bytes, location, 0, call.handle());
#else
  return cudaMemPrefetchAsync(memory.data, memory.size_bytes,
                              to_host ? cudaCpuDeviceId : call.device(), call.handle());
#endif
}

}  // namespace

void* Managed::allocate(std::size_t bytes, const Stream& stream) const {
  Context& context = resolve(stream)->context();
  const CallScope scope(context);
  if (void* const data = immortal<ManagedCache>().allocate(context, bytes)) return data;
  throw OutOfMemory(
      bytes, formatted("gpubuf: out of memory in cudaMallocManaged: requested {} bytes", bytes));
}

void Managed::deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept {
  if (!running()) return;
  retry_or_report([&] { immortal<ManagedCache>().free(resolve(stream)->context(), data, bytes); });
}

void detail::require_managed(const Ticket& ticket, RawView memory) {
  check_ticket(ticket);
  if (memory.size_bytes == 0 || pointer_info(memory.data).kind == PointerKind::managed) return;
  throw std::invalid_argument(formatted(
      "gpubuf: the {} bytes at {} are not managed memory; allocate them under the Managed policy",
      memory.size_bytes, printable(memory.data)));
}

void detail::prefetch(const Ticket& ticket, RawView memory, PrefetchTo target,
                      const Stream& stream) {
  check_ticket(ticket);
  if (memory.size_bytes == 0) return;
  StreamCall call(stream);
  require_managed(ticket, memory);
  if (!call.stream().is_live() || !can_prefetch(call.device())) return;
  call.touch(ticket.record);
  check(queue_prefetch(memory, target, call), "cudaMemPrefetchAsync", memory.size_bytes);
}

}  // namespace gpubuf
