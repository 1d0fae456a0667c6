#include "order/stream_life.hpp"

#include "order/fence.hpp"

namespace gpubuf::detail {
namespace {

std::atomic<std::uint64_t> next_serial{1};

}  // namespace

void Predecessors::add(const StreamPoint& point) noexcept {
  std::size_t at = 0;
  while (at < count_ && points_[at].life != point.life) ++at;
  const Stamp tick = at < count_ ? std::max(points_[at].tick, point.tick) : point.tick;
  if (at == count_ && count_ < points_.size()) ++count_;
  for (at = std::min(at, count_ - 1); at != 0; --at) points_[at] = points_[at - 1];
  points_[0] = {point.stream, point.life, tick};
}

StreamLife::StreamLife(StreamState& state, std::size_t index, cudaStream_t handle,
                       Context& context) noexcept
    : state_(state), index_(index), handle_(handle), context_(context), serial_(next_serial++) {}

void StreamLife::mark(cudaStream_t handle) {
  const auto tick_of = [](const Mark& mark) { return mark.point.tick; };
  Mark mark;
  {
    const std::lock_guard lock(lock_);
    Mark& oldest = *std::ranges::min_element(marks_, {}, tick_of);
    const bool is_spare = oldest.point.tick <= completed();
    std::swap(mark, is_spare ? oldest : *std::ranges::max_element(marks_, {}, tick_of));
    marked_.store(tick_of(*std::ranges::max_element(marks_, {}, tick_of)),
                  std::memory_order_relaxed);
  }
  if (mark.fence.use_count() != 1) mark.fence = Fence::event(context_);
  mark.point = tick();
  mark.fence->record(handle);
  const std::lock_guard lock(lock_);
  marked_.store(std::max(marked_.load(), mark.point.tick), std::memory_order_relaxed);
  std::swap(mark, *std::ranges::min_element(marks_, {}, tick_of));
}

StreamLife::Mark StreamLife::mark_after(Stamp stamp) const noexcept {
  const std::lock_guard lock(lock_);
  const Mark* first = nullptr;
  for (const Mark& mark : marks_) {
    if (mark.point.tick > stamp && (first == nullptr || mark.point.tick < first->point.tick))
      first = &mark;
  }
  return first != nullptr ? *first : Mark();
}

// The latest first, which on a stream that has caught up is the only question.
void StreamLife::poll() noexcept {
  const auto passes = [this](Stamp after) {
    const Mark mark = mark_after(after);
    if (!mark.fence || !mark.fence->reached()) return false;
    complete(mark.point.tick);
    return true;
  };
  const Stamp latest = marked_.load();
  if (latest <= completed() || passes(latest - 1)) return;
  while (mark_after(completed()).point.tick < latest && passes(completed())) {
  }
}

void StreamLife::follow(const StreamPoint& point, const Predecessors& earlier) noexcept {
  const std::lock_guard lock(lock_);
  const auto points = earlier.points();
  for (auto oldest = points.rbegin(); oldest != points.rend(); ++oldest) {
    if (oldest->life != serial_) predecessors_.add(*oldest);
  }
  if (point.life != serial_) predecessors_.add(point);
}

Predecessors StreamLife::predecessors() const noexcept {
  const std::lock_guard lock(lock_);
  return predecessors_;
}

}  // namespace gpubuf::detail
