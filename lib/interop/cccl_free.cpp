#include <gpubuf/detail/cccl_free.hpp>

#include "base/process.hpp"
#include "cuda/errors.hpp"
#include "order/stream_table.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {

void deallocate_on_handle(const DevicePool& pool, void* data, std::size_t bytes,
                          cudaStream_t stream, ZeroStream zero) noexcept {
  run_or_report([&] {
    // Binding a default stream calls CUDA. Where that cannot be done, the pool needs no stream.
    const bool can_bind =
        running() && DevicePoolState::of(pool).context().status() == Context::Status::usable;
    pool.deallocate(data, bytes, can_bind ? Stream(stream, zero) : Stream());
  });
}

void deallocate_after_all_work(const DevicePool& pool, void* data, std::size_t bytes,
                               const Stream& stream) noexcept {
  Context& context = DevicePoolState::of(pool).context();
  // A callback cannot wait, but there the pool puts a free with no stream behind a barrier.
  if (data == nullptr || !running() || context.status() != Context::Status::usable)
    return pool.deallocate(data, bytes, Stream());
  retry_or_report([&] {
    const CallScope scope(context);
    if (resolve(stream)->capture_status() != CaptureStatus::active)
      unless_faulted([&] { context.barrier(); });
    pool.deallocate(data, bytes, stream);
  });
}

}  // namespace gpubuf::detail
