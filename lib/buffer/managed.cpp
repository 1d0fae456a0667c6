// The Managed policy, and prefetching.
#include <gpubuf/managed.hpp>
#include <stdexcept>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "buffer/managed_cache.hpp"
#include "buffer/when_idle.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "lifetime/stream_call.hpp"
#include "order/deferred.hpp"
#include "order/stream_table.hpp"

namespace gpubuf {

using namespace detail;

namespace {

// Managed memory can fill the host before any allocation fails. So once freed blocks that fit no
// request add up to this, they no longer wait for a lull.
constexpr std::size_t most_cached_bytes = 1024 * mib;

ManagedCache& cache() { return immortal<ManagedCache>(); }

// Freed blocks that have not reached the cache.
std::atomic<std::size_t> pending_bytes{0};

void* reuse(Context& context, std::size_t bytes) {
  if (void* const data = cache().take(context, bytes)) return data;
  if (pending_bytes.load() < bytes) return nullptr;
  hurry_deferred(Lane::prompt);
  return cache().take(context, bytes);
}

// Null if memory ran out. Of the arguments, only a size can be invalid.
void* try_allocate(std::size_t bytes) {
  void* data = nullptr;
  const cudaError_t code = consume_error(cudaMallocManaged(&data, bytes, cudaMemAttachGlobal));
  if (code == cudaErrorNotSupported) {
    throw CudaError(code, "cudaMallocManaged", "the device has no managed memory");
  }
  return code != cudaErrorInvalidValue && check_allocation(code, "cudaMallocManaged", bytes)
             ? data
             : nullptr;
}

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
  if (void* const data = reuse(context, bytes)) return data;
  if (cache().bytes() > most_cached_bytes) hurry_deferred(Lane::blocking);
  const CallScope scope(context);
  if (void* const data = try_allocate(bytes)) return data;
  cache().flush();
  if (void* const data = try_allocate(bytes)) return data;
  throw OutOfMemory(
      bytes, formatted("gpubuf: out of memory in cudaMallocManaged: requested {} bytes", bytes));
}

void Managed::deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept {
  if (!running()) return;
  pending_bytes += bytes;
  const bool deferred = retry_or_report([&] {
    free_when_idle(stream, bytes, [=](Context& context) {
      cache().give(context, data, bytes);
      pending_bytes -= bytes;
    });
  });
  if (!deferred) pending_bytes -= bytes;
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
