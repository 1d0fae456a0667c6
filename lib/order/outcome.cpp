#include "order/outcome.hpp"

#include <mutex>

#include "base/mutex.hpp"
#include "base/process.hpp"

namespace gpubuf::detail {
namespace {

// Failures are rare, so one lock guards every list of them.
constinit Mutex<LockRank::innermost> failures_mutex;

}  // namespace

void UnseenFailures::add(std::shared_ptr<Outcome> outcome) {
  const std::lock_guard lock(failures_mutex);
  std::erase_if(outcomes_, [](const auto& each) { return each->is_seen(); });
  outcomes_.push_back(std::move(outcome));
  has_any_.store(true);
}

void UnseenFailures::throw_first(Of which) {
  if (!has_any_.load() || forked()) return;
  std::exception_ptr first;
  {
    const std::lock_guard lock(failures_mutex);
    std::erase_if(outcomes_, [&](const auto& each) {
      if (which == Of::dropped_copies && !each->is_dropped_.load()) return each->is_seen();
      if (!first && !each->is_seen_.exchange(true)) first = each->error_;
      return true;
    });
    has_any_.store(!outcomes_.empty());
  }
  if (first) std::rethrow_exception(first);
}

void Outcome::fail(std::exception_ptr error) noexcept try {
  GPUBUF_ASSERT(error && !has_failed());
  error_ = std::move(error);
  has_failed_.store(true);
  for (const auto& list : {of_stream_.lock(), of_file_.lock()}) {
    if (list) list->add(shared_from_this());
  }
} catch (const std::bad_alloc&) {  // its Transfer or the error handler still gets it
}

void Outcome::throw_if_failed() {
  note_seen();
  if (has_failed()) {
    give_way_to_exit();
    std::rethrow_exception(error_);
  }
  if (const auto others = of_stream_.lock())
    others->throw_first(UnseenFailures::Of::dropped_copies);
}

void Outcome::report_if_unseen() noexcept {
  if (!has_failed() || !is_dropped_.load() || is_seen() || is_reported_.exchange(true)) return;
  writes_file_ ? report_lost_write(error_) : report(error_);
}

}  // namespace gpubuf::detail
