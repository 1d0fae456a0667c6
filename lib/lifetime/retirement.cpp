#include "lifetime/retirement.hpp"

namespace gpubuf::detail {

bool Retirement::order_on_home(const ActiveStream& home) {
  return home.is_live() && (!uses_ || (!uses_->is_in_graph() && uses_->try_order_before(home)));
}

bool Retirement::order_in_graph(const ActiveStream& home) {
  if (capture_ == 0 || capture_ != home.capture_id()) return false;
  return !uses_ || (!uses_->is_in_graph(home.graph_fence()) && uses_->try_order_before(home));
}

Prerequisites Retirement::prerequisites() {
  Prerequisites all = uses_elsewhere();
  if (home_) add_work_of(*home_, capture_, all);
  return all;
}

Prerequisites Retirement::uses_elsewhere() {
  Prerequisites all;
  if (uses_) uses_->add_to(all, capture_);
  return all;
}

}  // namespace gpubuf::detail
