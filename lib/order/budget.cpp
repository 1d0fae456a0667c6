#include "order/budget.hpp"

namespace gpubuf::detail {
namespace {

// Less would be spent on the system call.
constexpr std::chrono::microseconds shortest_wait_for_free{50};

struct WaitingRoom {
  Mutex<LockRank::innermost> mutex;
  Condition turn_ended;
  Condition freed;
  std::atomic<std::uint64_t> frees{0};
};

}  // namespace

void Budget::wake_waiters() noexcept {
  if (forked()) return;
  const Locked<WaitingRoom> room;
  ++room->frees;
  room->freed.notify_all();
}

void Budget::enter() noexcept {
  enter_locked(rank());
  const Locked<WaitingRoom> room;
  const std::uint64_t ticket = serving_ + waiters_++;
  while (serving_ != ticket) room->turn_ended.wait(room->mutex);
}

void Budget::leave() noexcept {
  {
    const Locked<WaitingRoom> room;
    ++serving_;
    --waiters_;
    room->turn_ended.notify_all();
  }
  leave_locked(rank());
}

Budget::Turn::Turn(Budget& budget) noexcept
    : budget_(budget),
      queues_(DeferredQueue::running_serial() == 0),
      frees_seen_(immortal<WaitingRoom>().frees.load()) {
  if (queues_) budget_.enter();
  if (budget_.parent_ != nullptr && budget_.parent_->has_waiters()) queue_at_parent();
}

Budget::Turn::~Turn() {
  if (is_at_parent_) budget_.parent_->leave();
  if (queues_) budget_.leave();
}

void Budget::Turn::queue_at_parent() noexcept {
  if (queues_ && !std::exchange(is_at_parent_, true)) budget_.parent_->enter();
}

void Budget::Turn::await_free() noexcept {
  const Locked<WaitingRoom> room;
  room->freed.wait_for(room->mutex, std::max(backoff_.next_sleep(), shortest_wait_for_free),
                       [&] { return room->frees.load() != frees_seen_; });
  frees_seen_ = room->frees.load();
}

}  // namespace gpubuf::detail
