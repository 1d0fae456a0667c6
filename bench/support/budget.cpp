#include "support/budget.hpp"

namespace bench {

Budget::Lease Budget::take(std::size_t bytes) {
  std::unique_lock lock(mutex_);
  const std::uint64_t ticket = next_ticket_++;
  changed_.wait(lock, [&] { return serving_ == ticket && bytes <= left_; });
  left_ -= bytes;
  ++serving_;
  changed_.notify_all();
  return {this, GiveBack{bytes}};
}

void Budget::GiveBack::operator()(Budget* budget) const noexcept {
  const std::lock_guard lock(budget->mutex_);
  budget->left_ += bytes;
  budget->changed_.notify_all();
}

}  // namespace bench
