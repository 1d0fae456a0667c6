#include "staging/staging_memory.hpp"

#include <gpubuf/staging.hpp>

#include "base/workers.hpp"
#include "staging/ring_shape.hpp"
#include "staging/tuning.hpp"

namespace gpubuf {
namespace detail {
namespace {

constinit std::atomic<std::size_t> held{0};

// Bounds what a call costs while the allowance lasts.
constexpr std::size_t few_streams = 4;

// The part of `held` that only waits for fences.
struct EndingHolds : PendingList<std::size_t> {};

void collect_ended(std::size_t busy_streams) noexcept {
  immortal<EndingHolds>().collect(busy_streams, [](std::size_t bytes) { held -= bytes; });
}

}  // namespace

HeldBytes::HeldBytes(std::size_t bytes, std::size_t spare) noexcept {
  for (const std::size_t streams : {few_streams, every_stream}) {
    collect_ended(streams);
    for (std::size_t before = held.load(); before + bytes + spare <= allowance();) {
      if (!held.compare_exchange_weak(before, before + bytes)) continue;
      bytes_ = bytes;
      return;
    }
  }
}

HeldBytes::~HeldBytes() { held -= bytes_; }

void HeldBytes::release_after(FencePtr fence) {
  immortal<EndingHolds>().add(bytes_, {std::move(fence)});
  bytes_ = 0;
}

// By default, what is left over is a whole download ring.
std::size_t HeldBytes::allowance() noexcept { return staging_limit() / 4 * 3; }

std::size_t HeldBytes::left() noexcept {
  collect_ended(few_streams);
  return excess(allowance(), held.load());
}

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
  const Locked<Settings> settings;
  if (!settings->pool && limit.load() != 0) {
    settings->pool = PinnedPoolState::create(
        {{.max_bytes = limit.load(), .inherit_on_fork = false, .all_uses_announced = true},
         staging_region});
  }
  return settings->pool;
}

}  // namespace

std::size_t staging_limit() noexcept { return limit.load(std::memory_order_relaxed); }

StagingBlock::StagingBlock(std::size_t bytes, Context& context) : pool_(staging_pool()) {
  if (!pool_ || bytes == 0) return;
  // Since every block is whole pages, each starts at a page, as direct I/O needs.
  data_ = static_cast<std::byte*>(pool_->try_allocate(round_up(bytes, small_page_bytes), context));
  GPUBUF_ASSERT(detail::to_address(data_) % small_page_bytes == 0);
}

}  // namespace detail

void set_staging_options(const StagingOptions& options) {
  detail::refuse_if(options.enabled && options.max_bytes == 0,
                    "staging's max_bytes is 0; to turn it off, clear `enabled`");
  detail::refuse_if_forked();
  std::shared_ptr<detail::PinnedPoolState> old;
  const detail::Locked<detail::Settings> settings;
  settings->options = options;
  detail::limit_job_threads(options.max_threads);
  const std::size_t limit = options.enabled ? options.max_bytes : 0;
  if (detail::limit.exchange(limit) != limit) old.swap(settings->pool);
}

StagingOptions staging_options() { return detail::Locked<detail::Settings>()->options; }

PoolStats staging_stats() {
  const auto pool = detail::staging_pool();
  return pool ? pool->stats() : PoolStats();
}

}  // namespace gpubuf
