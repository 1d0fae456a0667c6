#include <gpubuf/detail/cccl_free.hpp>

#include "order/stream_table.hpp"
#include "pool/bare.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {

void deallocate_on_handle(const DevicePool& pool, void* data, std::size_t bytes,
                          cudaStream_t stream, ZeroStream zero) noexcept {
  run_or_report([&] {
    // Binding a default stream calls CUDA. Where that cannot be done, the pool needs no stream.
    const bool can_bind = DevicePoolState::of(pool).context().is_usable();
    pool.deallocate(data, bytes, can_bind ? Stream(stream, zero) : Stream());
  });
}

void* allocate_for_all_streams(const DevicePool& pool, std::size_t bytes, std::size_t alignment,
                               const Stream* stream) {
  if (stream != nullptr && resolve(*stream)->capture_status() == CaptureStatus::active)
    return pool.allocate(bytes, *stream, alignment);
  check_request(bytes, alignment);
  return bytes == 0 ? nullptr : allocate_bare(DevicePoolState::of(pool), bytes, alignment, {});
}

void deallocate_after_all_work(const DevicePool& pool, void* data, const Stream& stream) noexcept {
  retry_or_report([&] {
    const bool is_captured = DevicePoolState::of(pool).context().is_usable() &&
                             resolve(stream)->capture_status() == CaptureStatus::active;
    is_captured ? pool.deallocate(data, stream) : pool.deallocate(data);
  });
}

}  // namespace gpubuf::detail
