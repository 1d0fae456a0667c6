#include "order/stream_life.hpp"

#include <algorithm>
#include <mutex>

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

void StreamLife::complete(Stamp tick) noexcept {
  GPUBUF_ASSERT(tick <= now());
  for (Stamp seen = completed_.load(); seen < tick;) {
    if (completed_.compare_exchange_weak(seen, tick)) break;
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
