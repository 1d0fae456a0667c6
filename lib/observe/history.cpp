#include "observe/history.hpp"

#include <map>

#include "base/process.hpp"

namespace gpubuf::detail {
namespace {

struct Histories {
  Mutex<LockRank::innermost> mutex;
  std::map<const void*, PoolHistory::Events> by_pool;
};

}  // namespace

PoolHistory::~PoolHistory() {
  if (forked()) return;
  Histories& all = immortal<Histories>();
  const std::lock_guard lock(all.mutex);
  all.by_pool.erase(pool_);
}

PoolHistory::Events PoolHistory::events() const {
  Histories& all = immortal<Histories>();
  const std::lock_guard lock(all.mutex);
  const auto found = all.by_pool.find(pool_);
  return found != all.by_pool.end() ? found->second : Events();
}

void PoolHistory::record(const BlockEvent& block, LabelPath label, bool is_free) {
  if (block.pool == nullptr) return;
  Histories& all = immortal<Histories>();
  const std::lock_guard lock(all.mutex);
  Events& events = all.by_pool[block.pool];
  events.latest.push_back({std::chrono::steady_clock::now(), block.data, block.bytes, block.stream,
                           std::move(label), is_free});
  if (events.latest.size() <= most_events) return;
  events.latest.pop_front();
  ++events.dropped;
}

void PoolHistory::forget_all() noexcept {
  Histories& all = immortal<Histories>();
  const std::lock_guard lock(all.mutex);
  all.by_pool.clear();
}

}  // namespace gpubuf::detail
