#include "staging/staging_memory.hpp"

#include <gpubuf/staging.hpp>
#include <mutex>
#include <stdexcept>

#include "base/workers.hpp"
#include "cuda/errors.hpp"
#include "staging/ring.hpp"

namespace gpubuf {
namespace detail {
namespace {

struct Settings {
  std::mutex mutex;
  StagingOptions options;
  std::shared_ptr<PinnedPoolState> pool;  // made on first use
};

constinit std::atomic<std::size_t> limit{StagingOptions().max_bytes};

std::shared_ptr<PinnedPoolState> staging_pool() {
  auto& settings = immortal<Settings>();
  const std::lock_guard lock(settings.mutex);
  if (!settings.pool && limit.load() != 0) {
    settings.pool = PinnedPoolState::create(limit.load(), largest_ring);
  }
  return settings.pool;
}

}  // namespace

std::size_t staging_limit() noexcept { return limit.load(std::memory_order_relaxed); }

StagingLease::StagingLease(std::size_t bytes, const ActiveStream& stream)
    : stream_(stream), pool_(staging_pool()) {
  if (pool_) block_ = pool_->try_allocate(bytes, stream.context());
}

StagingLease::~StagingLease() {
  if (block_ == nullptr) return;
  if (!accounted_for_) consume_error(cudaStreamSynchronize(stream_.handle()));
  pool_->deallocate(block_->data);
}

void StagingLease::done_after(FencePtr fence) {
  if (fence) block_->need_uses().of(stream_.state()).fence = std::move(fence);
  accounted_for_ = true;
}

}  // namespace detail

void set_staging_options(const StagingOptions& options) {
  if (options.enabled && options.max_bytes == 0) {
    throw std::invalid_argument(
        "gpubuf: staging's max_bytes is 0; to turn it off, clear `enabled`");
  }
  detail::refuse_if_forked();
  auto& settings = detail::immortal<detail::Settings>();
  std::shared_ptr<detail::PinnedPoolState> old;
  const std::lock_guard lock(settings.mutex);
  settings.options = options;
  detail::limit_job_threads(options.max_threads);
  const std::size_t limit = options.enabled ? options.max_bytes : 0;
  if (detail::limit.exchange(limit) != limit) old.swap(settings.pool);
}

StagingOptions staging_options() {
  auto& settings = detail::immortal<detail::Settings>();
  const std::lock_guard lock(settings.mutex);
  return settings.options;
}

PoolStats staging_stats() {
  const auto pool = detail::staging_pool();
  return pool ? pool->stats() : PoolStats();
}

}  // namespace gpubuf
