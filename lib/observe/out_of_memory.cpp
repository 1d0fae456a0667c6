#include "observe/out_of_memory.hpp"

#include <utility>

#include "cuda/errors.hpp"
#include "observe/snapshot_summary.hpp"

namespace gpubuf::detail {
namespace {

/// A handler that this thread is inside. One pool's may run out in another.
class HandlerCall {
public:
  explicit HandlerCall(const OutOfMemoryHook& hook) noexcept
      : hook_(hook), outer_(std::exchange(innermost, this)) {}
  HandlerCall(const HandlerCall&) = delete;
  HandlerCall& operator=(const HandlerCall&) = delete;
  ~HandlerCall() { innermost = outer_; }

  static bool is_inside(const OutOfMemoryHook& hook) noexcept {
    const HandlerCall* call = innermost;
    while (call != nullptr && &call->hook_ != &hook) call = call->outer_;
    return call != nullptr;
  }

private:
  static inline constinit thread_local const HandlerCall* innermost = nullptr;

  const OutOfMemoryHook& hook_;
  const HandlerCall* outer_;
};

}  // namespace

void throw_explained(const OutOfMemory& error, const Snapshot& snapshot) {
  std::string message = error.what();
  run_or_report([&] { message += summary(snapshot); });
  throw ExplainedOutOfMemory(error.requested_bytes(), message);
}

OutOfMemoryHandler OutOfMemoryHook::set(OutOfMemoryHandler handler) {
  refuse_if_forked();
  auto other = handler ? std::make_shared<const OutOfMemoryHandler>(std::move(handler)) : nullptr;
  {
    const std::lock_guard lock(mutex_);
    handler_.swap(other);
  }
  return other ? *other : OutOfMemoryHandler();
}

bool OutOfMemoryHook::ask(std::size_t bytes) {
  // During exit nothing is freed, so a handler could only go round and round.
  if (!running() || HandlerCall::is_inside(*this)) return false;
  std::unique_lock lock(mutex_);
  const auto handler = handler_;
  lock.unlock();
  if (!handler) return false;
  assert_may_run_user_code();
  const HandlerCall call(*this);
  if (!(*handler)(bytes)) return false;
  ++rescues_;
  return true;
}

}  // namespace gpubuf::detail
