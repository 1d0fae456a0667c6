#include "lifetime/retirement.hpp"

#include <algorithm>

#include "cuda/errors.hpp"

namespace gpubuf::detail {

bool Retirement::order_on_home(const ActiveStream& home) {
  if (!home.is_live()) return false;
  if (!uses_) return true;
  return std::ranges::all_of(uses_->graphs, &Fence::reached) && wait_for_uses(*uses_, home);
}

bool Retirement::order_in_graph(const ActiveStream& home) {
  if (capture_ == 0 || capture_ != home.capture_id()) return false;
  return !uses_ || (uses_->graphs.size() <= 1 && wait_for_uses(*uses_, home));
}

Prerequisites Retirement::prerequisites() {
  Prerequisites all;
  if (home_) add_stream(all, *home_, true);
  if (!uses_) return all;
  all.fences.insert(all.fences.end(), uses_->graphs.begin(), uses_->graphs.end());
  all.late.insert(all.late.end(), uses_->late.begin(), uses_->late.end());
  for (const Use& use : uses_->streams) {
    if (use.fence) all.fences.push_back(use.fence);
    if (use.open) add_stream(all, *use.open, use.opened_live);
  }
  return all;
}

void Retirement::add_stream(Prerequisites& all, StreamState& stream, bool has_live_work) const try {
  if (!stream.context().alive()) return;
  const CallScope scope(stream.context());
  const ActiveStream active(stream);
  if (active.is_capturing()) {
    all.fences.push_back(active.graph_fence());
    if (!has_live_work || active.capture_id() == capture_) return;
  } else if (FencePtr fence = active.is_live() ? stream.try_record() : nullptr) {
    return all.fences.push_back(std::move(fence));
  }
  all.late.push_back(LateStream::of(stream));
} catch (const CudaError& error) {
  if (!is_fatal(error.code())) throw;  // else the stream will run nothing more
}

}  // namespace gpubuf::detail
