#include "lifetime/sleepers.hpp"

#include "base/mutex.hpp"
#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

constinit Mutex<LockRank::innermost> mutex;  // guards the list

}  // namespace

void Sleeper::begin_sleep() noexcept {
  const std::lock_guard lock(mutex);
  if (!is_asleep_.exchange(true)) next_.store(first.exchange(this));
}

void Sleeper::end_sleep() noexcept {
  const std::lock_guard lock(mutex);
  if (!is_asleep_.exchange(false)) return;
  std::atomic<Sleeper*>* link = &first;
  while (link->load() != this) link = &link->load()->next_;
  link->store(next_.load());
}

void Sleeper::search(const void* data) {
  const std::lock_guard lock(mutex);
  for (const Sleeper* sleeper = first.load(); sleeper != nullptr; sleeper = sleeper->next_.load()) {
    if (sleeper == tended || !sleeper->holds(data)) continue;
    refuse("the memory at {} is in a pool that is asleep; call wake() on the pool first", data);
  }
}

}  // namespace gpubuf::detail
