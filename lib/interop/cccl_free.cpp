#include <exception>
#include <gpubuf/detail/cccl_free.hpp>

#include "base/process.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {

void deallocate_on_handle(const DevicePool& pool, void* data, std::size_t bytes,
                          cudaStream_t stream, ZeroStream zero) noexcept {
  try {
    // Binding a default stream calls CUDA, and in these two states the pool uses no stream.
    pool.deallocate(data, bytes, exiting() || forked() ? Stream() : Stream(stream, zero));
  } catch (const std::exception& error) {
    report(error);
  }
}

}  // namespace gpubuf::detail
