#include "staging/stream_ring.hpp"

#include "staging/courier.hpp"

namespace gpubuf::detail {
namespace {

struct Rings {
  Mutex<LockRank::table> mutex;
  std::unordered_map<std::uint64_t, std::weak_ptr<StreamRing>> of_life;
};

std::size_t wanted_bytes(std::size_t bytes, bool reads_file) noexcept {
  const bool wants_more =
      bytes > (reads_file ? tuning::long_queued_read : tuning::most_runs * tuning::queued_ring / 4);
  if (wants_more) return tuning::long_queued_ring;
  return std::clamp(std::bit_ceil(bytes), small_page_bytes, tuning::queued_ring);
}

// Falls with the square of what is left. By default that gives two streams a whole ring each, and
// still leaves some memory for each of about seventy more.
std::size_t granted_bytes() noexcept {
  const auto left = static_cast<double>(HeldBytes::left());
  const double share = 0.8 * left / static_cast<double>(HeldBytes::allowance() + 1);
  return std::max(std::bit_floor(static_cast<std::size_t>(share * left)), smallest_ring);
}

}  // namespace

std::shared_ptr<StreamRing> StreamRing::for_copy(const ActiveStream& stream, std::size_t bytes,
                                                 bool reads_file) {
  if (staging_limit() == 0 || !running() || !immortal<Courier>().start()) return nullptr;
  const std::uint64_t life = stream.state().life()->serial();
  std::shared_ptr<StreamRing> present;
  if (const Locked<Rings> rings; rings->of_life.contains(life))
    present = rings->of_life[life].lock();
  if (present && present->state_->is_broken.load()) present.reset();
  const std::size_t wanted = std::min(wanted_bytes(bytes, reads_file), granted_bytes());
  const std::size_t least = std::max(std::min(wanted, smallest_ring),
                                     present ? 2 * present->state_->bytes : std::size_t{0});
  for (std::size_t size = wanted; size >= least; size /= 2) {
    auto ring = std::make_shared<StreamRing>(size, stream);
    if (!ring->state_) continue;
    Locked<Rings>()->of_life[life] = ring;
    return ring;
  }
  // One that was made for a tiny copy has pieces too short for direct I/O.
  return present && present->state_->bytes >= std::min(bytes, smallest_ring) ? present : nullptr;
}

StreamRing::StreamRing(std::size_t bytes, const ActiveStream& stream)
    : life_(stream.state().life()->serial()),
      held_(bytes + small_page_bytes, 0),
      slots_(held_ ? bytes : 0, stream.context()),
      counters_(slots_ ? sizeof(Counters) : 0, stream.context()) {
  static_assert(sizeof(Counters) <= small_page_bytes);
  if (counters_)
    state_ = std::make_shared<RingState>(slots_.data(), bytes, *new (counters_.data()) Counters);
}

StreamRing::~StreamRing() {
  if (forked()) return;
  if (is_leaked_.load()) {
    slots_.leak();
    counters_.leak();
  }
  const Locked<Rings> rings;
  const auto entry = rings->of_life.find(life_);
  if (entry != rings->of_life.end() && entry->second.expired()) rings->of_life.erase(entry);
}

// The courier has the copy before the first wait is queued, since that call may block until the
// stream has made room, and the stream may need the courier for that.
void StreamRing::queue(const CopyOrder& order, const ActiveStream& stream,
                       std::shared_ptr<QueuedCopy>& copy) {
  const std::lock_guard lock(mutex_);
  CopyList one{std::make_shared<QueuedCopy>(order, state_, next_base_)};
  one.front()->queue_start(stream.handle());
  copy = one.front();
  next_base_ = copy->next_base();
  immortal<Courier>().add(one);
  const auto abandon = on_throw([&] { copy->abandon(); });
  copy->queue_runs(stream.handle());
}

}  // namespace gpubuf::detail
