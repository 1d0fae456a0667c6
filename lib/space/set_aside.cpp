#include "space/set_aside.hpp"

namespace gpubuf::detail {
namespace {

// Blocks end about in the order of their drops, so a few unfinished ones speak for the rest.
constexpr std::size_t aside_misses = 4;

}  // namespace

SetAside::Queue& SetAside::make_room(const ActiveStream& home) {
  const LifePtr& life = home.state().life();
  Queue& queue = queues_[life->serial()];
  queue.life = life;
  poll(queue, 1);
  if (queue.entries.size() >= tuning::most_aside && home.is_live()) wait_for_round(queue, home);
  return queue;
}

void SetAside::release(Queue& queue, std::list<Entry>::iterator entry) {
  static_cast<void>(range_.put(*entry->block, queue.life, entry->stamp));
  bytes_ -= entry->size;
  queue.entries.erase(entry);
}

void SetAside::poll(Queue& queue, std::size_t misses) {
  for (auto next = queue.entries.begin(); next != queue.entries.end() && misses != 0;) {
    const auto entry = next++;
    std::vector<FencePtr>& uses = entry->uses;
    while (!uses.empty() && uses.back()->reached()) uses.pop_back();
    uses.empty() ? release(queue, entry) : void(--misses);
  }
}

void SetAside::collect(Queues::iterator queue, std::size_t misses) {
  poll(queue->second, misses);
  if (queue->second.entries.empty()) queues_.erase(queue);
}

void SetAside::collect(const StreamLife& home) {
  if (bytes() == 0) return;
  const std::lock_guard lock(mutex_);
  if (const auto queue = queues_.find(home.serial()); queue != queues_.end())
    collect(queue, aside_misses);
}

void SetAside::collect_all(std::size_t most_homes) {
  if (bytes() == 0) return;
  const std::lock_guard lock(mutex_);
  for (std::size_t left = std::min(most_homes, queues_.size()); left != 0; --left) {
    auto queue = queues_.lower_bound(next_home_);
    if (queue == queues_.end()) queue = queues_.begin();
    next_home_ = queue->first + 1;
    collect(queue, most_homes == SIZE_MAX ? SIZE_MAX : aside_misses);
  }
}

// Only its oldest block, if a round is so large that it alone passes the bound on events.
void SetAside::wait_for_round(Queue& queue, const ActiveStream& stream) {
  std::list<Entry>& entries = queue.entries;
  const std::uint64_t round = entries.front().round;
  const bool is_one_block = entries.size() >= tuning::most_aside;
  do {
    for (const FencePtr& use : entries.front().uses) stream.wait(use);
    entries.front().stamp = queue.life->note_free();
    release(queue, entries.begin());
  } while (!is_one_block && !entries.empty() && entries.front().round == round);
}

bool SetAside::wait_for_oldest(const ActiveStream& stream, Patience patience) {
  if (bytes() == 0 || !stream.is_live()) return false;
  const std::lock_guard lock(mutex_);
  const auto found = queues_.find(stream.state().life()->serial());
  if (found == queues_.end() || found->second.entries.empty()) return false;
  if (patience == Patience::bounded && !is_far_ahead(found->second.entries)) return false;
  wait_for_round(found->second, stream);
  return true;
}

FencePtr SetAside::awaited_by(const StreamLife& home) {
  const std::lock_guard lock(mutex_);
  const auto found = queues_.find(home.serial());
  if (found == queues_.end() || found->second.entries.empty()) return nullptr;
  const std::vector<FencePtr>& uses = found->second.entries.front().uses;
  return uses.empty() ? nullptr : uses.back();
}

}  // namespace gpubuf::detail
