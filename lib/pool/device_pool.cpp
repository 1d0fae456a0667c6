// The pool's handle.
#include <gpubuf/device_pool.hpp>

#include "order/stream_table.hpp"
#include "pool/bare.hpp"
#include "pool/creation.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf {

using namespace detail;

DevicePool::DevicePool(const DevicePoolOptions& options) : DevicePool(make_pool(options)) {}

DevicePool::DevicePool(DevicePoolState& state) noexcept : state_(&state) { state.retain(); }

DevicePool::DevicePool(const DevicePool& other) noexcept : DevicePool(*other.state_) {}

DevicePool::~DevicePool() { state_->release(); }

DevicePool DevicePool::default_pool(int device) {
  return default_pool_of(Context::of(device)).handle();
}

void* DevicePool::allocate(std::size_t bytes, const Stream& stream, std::size_t alignment) const {
  check_request(bytes, alignment);
  if (bytes == 0) return nullptr;
  StreamState* const counted = StreamState::of(stream);
  if (counted == nullptr) return allocate_bare(*state_, bytes, alignment, &*resolve(stream));
  // The caller's count keeps it, which saves two atomic updates.
  refuse_if_forked();
  counted->context().require_alive();
  return allocate_bare(*state_, bytes, alignment, counted);
}

void* DevicePool::allocate(std::size_t bytes) const {
  check_request(bytes, 1);
  return bytes == 0 ? nullptr : allocate_bare(*state_, bytes, 1, {});
}

void DevicePool::deallocate(void* data) const noexcept {
  retry_or_report([&] { free_bare(data); });
}

void DevicePool::deallocate(void* data, const Stream& stream) const noexcept {
  deallocate_bare(data, stream);
}

PoolStats DevicePool::stats() const { return state_->stats(); }

void DevicePool::reset_peaks() const { state_->reset_peaks(); }

void DevicePool::trim(std::size_t keep_bytes) const { state_->trim(keep_bytes); }

int DevicePool::device() const noexcept { return state_->context().device(); }

Backing DevicePool::backing() const noexcept { return state_->backing(); }

}  // namespace gpubuf
