#include "pool/growable_range.hpp"

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

// Mapping costs the same for any size, so it is done ahead: by a share that keeps the pages within
// 3% of the size.
constexpr std::size_t size_per_step = 34;

void check_length(std::size_t bytes, std::size_t max_bytes) {
  if (bytes <= max_bytes) return;
  throw std::length_error(formatted(
      "gpubuf: a growable buffer cannot have {} bytes: its max_bytes is {}", bytes, max_bytes));
}

}  // namespace

PoolBlock& GrowableRange::allocate(DevicePoolState& pool, std::size_t bytes, std::size_t max_bytes,
                                   const ActiveStream& stream) {
  check_length(bytes, max_bytes);
  pool.require_usable_on(stream);
  if (pool.backing() != Backing::virtual_memory) {
    throw std::invalid_argument(
        "gpubuf: a growable buffer maps pages, and this pool is one of slabs from cudaMalloc; "
        "make the pool with Backing::virtual_memory");
  }
  const auto range = pool.retrying([&] {
    const CallScope scope(pool.context());
    return share(std::make_unique<GrowableRange>(pool, max_bytes));
  });
  range->grow(bytes);
  const CallScope scope(pool.context());
  // Even with no use, so that the free does not take it for a heap's block.
  auto uses = std::make_unique<UseSet>();
  const std::uint64_t capture = stream.capture_id();
  if (capture != 0) uses->add_graph(stream.graph_fence());
  Holdings& holdings = pool.space().holdings;
  PoolBlock& block = holdings.add_block(range, stream.handle());
  holdings.place_block(block, range->run_.address(), bytes);
  block.capture = capture;
  block.uses.store(uses.release());
  pool.announce(block, stream);
  return block;
}

GrowableRange& GrowableRange::of(const PoolBlock& block) noexcept {
  return static_cast<GrowableRange&>(*block.arena->pool().space().holdings.holder_of(block));
}

void GrowableRange::set_wanted(std::size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  wanted_ = bytes;
}

void GrowableRange::grow(std::size_t bytes) {
  const std::size_t before = wanted_;
  set_wanted(bytes);
  if (bytes <= run_.size()) return;
  try {
    pool().retrying([&] {
      const CallScope scope(pool().context());
      run_.grow_to(bytes, std::min(bytes / size_per_step, largest_page_bytes));
    });
  } catch (...) {
    set_wanted(before);
    throw;
  }
}

// Within one page there is nothing to release, and a later job waits for this size's work too.
void GrowableRange::shrink(PoolBlock& block, std::size_t bytes) {
  const std::size_t leaving = run_.size_for(block.bytes) - run_.size_for(bytes);
  if (leaving == 0) return set_wanted(bytes);
  Prerequisites uses;
  block.need_uses().add_to(uses, block.capture);
  add_work_of(*block.home, block.capture, uses);

  std::unique_lock lock(mutex_);
  const auto earlier = earlier_.insert(block.bytes);
  wanted_ = bytes;
  lock.unlock();
  try {
    run_after(std::move(uses), leaving, [this, earlier] {
      const std::lock_guard job_lock(mutex_);
      earlier_.erase(earlier);
      run_.shrink_to(std::max(wanted_, earlier_.empty() ? 0 : *earlier_.rbegin()));
    });
  } catch (...) {
    lock.lock();
    earlier_.erase(earlier);
    wanted_ = block.bytes;
    throw;
  }
}

void GrowableRange::resize(PoolBlock& block, std::size_t bytes) {
  check_length(bytes, max_bytes_);
  pool().require_usable_on(ActiveStream(*block.home));
  bytes < block.bytes ? shrink(block, bytes) : grow(bytes);
  place(block, bytes);
}

void GrowableRange::take_back(PoolBlock& block, std::size_t bytes) noexcept {
  retry_or_report([&] { shrink(block, bytes); });
  place(block, bytes);
}

void GrowableRange::place(PoolBlock& block, std::size_t bytes) noexcept {
  DevicePoolState::announce_free(block, nullptr);
  pool().space().holdings.place_block(block, run_.address(), bytes);
  pool().announce_resized(block, *block.home->life());
}

void GrowableRange::free(PoolBlock& block, Retirement& retirement, Context::Status) {
  free_after(block, pool().prerequisites_of(retirement), run_.size(), [this] {
    const std::lock_guard lock(mutex_);
    wanted_ = 0;
    if (earlier_.empty()) run_.shrink_to(0);
  });
}

}  // namespace gpubuf::detail
