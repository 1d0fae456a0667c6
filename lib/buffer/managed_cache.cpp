#include "buffer/managed_cache.hpp"

#include "cuda/errors.hpp"
#include "order/deferred.hpp"

namespace gpubuf::detail {

void* ManagedCache::take(Context& context, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto block = blocks_.lower_bound({&context, bytes});
  if (block == blocks_.end()) return nullptr;
  const auto [owner, size] = block->first;
  if (owner != &context || size - bytes > bytes / 4) return nullptr;
  bytes_ -= size;
  return blocks_.extract(block).mapped();
}

void ManagedCache::give(Context& context, void* data, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  GPUBUF_ASSERT(flush_is_deferred_ || blocks_.empty());
  if (!flush_is_deferred_)
    defer(
        {}, [this] { flush(); }, Lane::blocking);
  flush_is_deferred_ = true;
  blocks_.emplace(std::pair(&context, bytes), data);
  bytes_ += bytes;
}

std::size_t ManagedCache::bytes() {
  const std::lock_guard lock(mutex_);
  return bytes_;
}

void ManagedCache::flush() noexcept {
  Blocks doomed;
  {
    const std::lock_guard lock(mutex_);
    doomed.swap(blocks_);
    bytes_ = 0;
    flush_is_deferred_ = false;
  }
  for (const auto& block : doomed) {
    Context& context = *block.first.first;
    retry_or_report([&] {
      unless_faulted([&] {
        if (!context.alive()) return;
        const CallScope scope(context);
        check(cudaFree(block.second), "cudaFree", block.first.second);
      });
    });
  }
}

}  // namespace gpubuf::detail
