// The end of a record: deciding what its memory must wait for before it is used again.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "lifetime/record.hpp"
#include "order/active_stream.hpp"
#include "order/deferred.hpp"
#include "order/deferred_queue.hpp"
#include "order/graph_edges.hpp"

namespace gpubuf::detail {

/// Tries to put every use, if there is any, before what is queued on the home from now on. If it
/// can, the memory may be freed or resized in the home's order. Needs a CallScope.
[[nodiscard]] inline bool try_order_uses(UseSet* uses, const ActiveStream& home) {
  return home.is_live() &&
         (uses == nullptr || (!uses->is_in_graph() && uses->try_order_before(home)));
}

/// Takes the home and the uses out of a record and ends its views, so that the record can be
/// recycled at any time after. Members may be called again after they throw.
class Retirement {
public:
  explicit Retirement(AllocationRecord& record) noexcept
      : home_(StreamRef::adopt(std::exchange(record.home, nullptr))),
        uses_(record.uses.load(std::memory_order_acquire)),
        capture_(record.capture) {
    record.uses.store(nullptr, std::memory_order_relaxed);
    record.end_views();
  }

  [[nodiscard]] bool has_home() const noexcept { return bool(home_); }
  [[nodiscard]] StreamState& home() const noexcept { return *home_; }
  [[nodiscard]] bool has_uses() const noexcept { return uses_ != nullptr; }

  /// try_order_uses for its own.
  [[nodiscard]] bool order_on_home(const ActiveStream& home) {
    return try_order_uses(uses_.get(), home);
  }

  /// The same for memory that is a node of the graph which the home is still capturing.
  [[nodiscard]] bool order_in_graph(const ActiveStream& home) {
    if (capture_ == 0 || capture_ != home.capture_id()) return false;
    return !uses_ || (!uses_->is_in_graph(capture_) && uses_->try_order_before(home));
  }

  /// Nodes that all work on the memory comes before. Nothing unless all of that is in the capture
  /// that it was made in, and the home still is. Needs a CallScope.
  [[nodiscard]] std::optional<std::vector<cudaGraphNode_t>> last_nodes(const ActiveStream& home) {
    if (capture_ == 0 || capture_ != home.capture_id()) return std::nullopt;
    std::vector<cudaGraphNode_t> nodes = capture_tips(home.handle());
    if (uses_ && !uses_->add_nodes(capture_, nodes)) return std::nullopt;
    return nodes;
  }

  /// All that must be over for the memory to be idle. Safe in a CUDA callback.
  [[nodiscard]] Prerequisites prerequisites() {
    Prerequisites all = uses_elsewhere();
    if (home_) add_work_of(*home_, capture_, all);
    return all;
  }

  /// The same but for the home's own work.
  [[nodiscard]] Prerequisites uses_elsewhere() {
    Prerequisites all;
    if (uses_) uses_->add_to(all, capture_);
    return all;
  }

private:
  StreamRef home_;
  std::unique_ptr<UseSet> uses_;
  std::uint64_t capture_;
};

}  // namespace gpubuf::detail
