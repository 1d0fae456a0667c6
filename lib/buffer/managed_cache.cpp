#include "buffer/managed_cache.hpp"

#include <mutex>

#include "cuda/errors.hpp"
#include "order/deferred.hpp"
#include "pool/device_share.hpp"

namespace gpubuf::detail {
namespace {

// Null if memory ran out. Of the arguments, only a size can be invalid.
void* try_malloc_managed(std::size_t bytes) {
  void* data = nullptr;
  const cudaError_t code = consume_error(cudaMallocManaged(&data, bytes, cudaMemAttachGlobal));
  if (code == cudaErrorNotSupported) {
    throw CudaError(code, "cudaMallocManaged", "the device has no managed memory");
  }
  return code != cudaErrorInvalidValue && check_allocation(code, "cudaMallocManaged", bytes)
             ? data
             : nullptr;
}

void free_managed(Context& context, std::uintptr_t address, std::size_t bytes) noexcept {
  retry_or_report([&] {
    unless_faulted([&] {
      if (!context.alive()) return;
      const CallScope scope(context);
      check(cudaFree(to_pointer(address)), "cudaFree", bytes);
    });
  });
}

}  // namespace

// Only a block that is at most a quarter too large.
void* ManagedCache::reuse(Context& context, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto found = idle_.lower_bound({&context, bytes});
  if (found == idle_.end()) return nullptr;
  Block& block = *found->second;
  if (block.context != &context || block.size - bytes > bytes / 4) return nullptr;
  freed_bytes_ -= block.size;
  block.counted = nullptr;
  idle_.erase(found);
  return to_pointer(block.address);
}

void* ManagedCache::allocate(Context& context, std::size_t bytes) {
  if (void* const data = reuse(context, bytes)) return data;
  if (quarantine_.is_due(bytes)) {
    clear_quarantine();
    if (void* const data = reuse(context, bytes)) return data;
    release(excess(Quarantine::most_bytes, bytes));
  }
  Blocks one{{}};
  Blocks::node_type node = one.extract(one.begin());
  void* data = try_malloc_managed(bytes);
  if (data == nullptr) {
    release(0);
    data = try_malloc_managed(bytes);
  }
  if (data == nullptr) return nullptr;
  node.key() = {&context, to_address(data)};
  node.mapped() = {{.address = to_address(data), .size = bytes}, &context};
  const std::lock_guard lock(mutex_);
  blocks_.erase(node.key());  // of a buffer that was released, and freed by its user
  blocks_.insert(std::move(node));
  return data;
}

void ManagedCache::free(Context& context, void* data, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  Block& block = blocks_[{&context, to_address(data)}];
  // An entry of another size is stale: its memory was released, and this was adopted in its place.
  if (block.size < bytes || block.size - bytes > bytes / 4)
    block = {{.address = to_address(data), .size = bytes}, &context};
  block.counted = DeviceShare::of(context).deferred().add(block.size);
  job_.ask(freed_bytes_ + block.size > Quarantine::most_bytes, [this] {
    {
      const std::lock_guard job_lock(mutex_);
      job_.begin();
    }
    release(0);
  });
  freed_bytes_ += block.size;
  quarantine_.add(block);
}

void ManagedCache::clear_quarantine() {
  quarantine_.clear([this](heap::Block& node) {
    auto& block = static_cast<Block&>(node);
    const std::lock_guard lock(mutex_);
    retry_or_report([&] { idle_.emplace(std::pair(block.context, block.size), &block); });
  });
}

void ManagedCache::release(std::size_t keep_bytes) {
  if (keep_bytes == 0) clear_quarantine();
  while (true) {
    std::unique_lock lock(mutex_);
    if (freed_bytes_ <= keep_bytes || idle_.empty()) return;
    const Block block = *idle_.extract(idle_.begin()).mapped();
    blocks_.erase({block.context, block.address});
    freed_bytes_ -= block.size;
    lock.unlock();
    free_managed(*block.context, block.address, block.size);
  }
}

}  // namespace gpubuf::detail
