#include "lifetime/retirement.hpp"

#include "order/graph_edges.hpp"

namespace gpubuf::detail {
namespace {

bool try_order_on(const ActiveStream& home, UseSet* uses) {
  return home.is_live() &&
         (uses == nullptr || (!uses->is_in_graph() && uses->try_order_before(home)));
}

}  // namespace

bool try_order_uses(const AllocationRecord& record, const ActiveStream& home) {
  return try_order_on(home, record.uses.load());
}

bool Retirement::order_on_home(const ActiveStream& home) { return try_order_on(home, uses_.get()); }

std::optional<std::vector<cudaGraphNode_t>> Retirement::last_nodes(const ActiveStream& home) {
  if (capture_ == 0 || capture_ != home.capture_id()) return std::nullopt;
  std::vector<cudaGraphNode_t> nodes = capture_tips(home.handle());
  if (uses_ && !uses_->add_nodes(capture_, nodes)) return std::nullopt;
  return nodes;
}

bool Retirement::order_in_graph(const ActiveStream& home) {
  if (capture_ == 0 || capture_ != home.capture_id()) return false;
  return !uses_ || (!uses_->is_in_graph(capture_) && uses_->try_order_before(home));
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
