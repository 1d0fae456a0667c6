#include "staging/staging_memory.hpp"

#include <gpubuf/staging.hpp>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "base/contention.hpp"
#include "base/mutex.hpp"
#include "base/workers.hpp"
#include "cuda/errors.hpp"
#include "staging/ring_shape.hpp"
#include "staging/tuning.hpp"

namespace gpubuf {
namespace detail {
namespace {

static_assert(tuning::direct_read.ring <= 2 * staging_region &&
              tuning::direct_write.ring <= 2 * staging_region &&
              tuning::long_queued_ring <= 2 * staging_region);

struct Settings {
  Mutex<LockRank::settings> mutex;
  StagingOptions options;
  std::shared_ptr<PinnedPoolState> pool;  // made on first use
};

constinit std::atomic<std::size_t> limit{StagingOptions().max_bytes};

std::shared_ptr<PinnedPoolState> staging_pool() {
  auto& settings = immortal<Settings>();
  const std::lock_guard lock(settings.mutex);
  if (!settings.pool && limit.load() != 0) {
    settings.pool = PinnedPoolState::create(
        {{.max_bytes = limit.load(), .inherit_on_fork = false, .all_uses_announced = true},
         staging_region});
  }
  return settings.pool;
}

}  // namespace

std::size_t staging_limit() noexcept { return limit.load(std::memory_order_relaxed); }

StagingBlock::StagingBlock(std::size_t bytes, Context& context) : pool_(staging_pool()) {
  if (!pool_ || bytes == 0) return;
  // Since every block is whole pages, each starts at a page, as direct I/O needs.
  data_ = static_cast<std::byte*>(pool_->try_allocate(round_up(bytes, small_page_bytes), context));
  GPUBUF_ASSERT(detail::to_address(data_) % small_page_bytes == 0);
}

void StagingBlock::free_after(const FencePtr& fence) noexcept {
  if (data_ != nullptr) pool_->deallocate(std::exchange(data_, nullptr), fence);
}

StagingLease::~StagingLease() {
  if (!block_) return;
  const auto wait = [&] {
    unless_faulted(
        [&] { check(cudaStreamSynchronize(stream_.handle()), "cudaStreamSynchronize"); });
  };
  accounted_for_ || retry_or_report(wait) ? block_.free_after(done_) : block_.leak();
}

void StagingLease::done_after(FencePtr fence) noexcept {
  done_ = std::move(fence);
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
  detail::worker_contention().forget();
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
