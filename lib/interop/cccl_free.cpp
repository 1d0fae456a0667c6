#include <gpubuf/detail/cccl_free.hpp>

#include "base/process.hpp"
#include "cuda/errors.hpp"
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

}  // namespace gpubuf::detail
