#include "space/arena_set.hpp"

namespace gpubuf::detail {
namespace {

// With more arenas than this, adding them all up at each new high would cost more than allocating.
constexpr std::size_t few_arenas = 32;

}  // namespace

ArenaSet::ArenaSet(DevicePoolState* pool, bool watches_frees)
    : pool_(pool),
      watches_frees_(watches_frees),
      streamless_(new Member(pool, watches_frees)),
      newest_(streamless_) {}

ArenaSet::~ArenaSet() {
  for (Member* member = newest_.load(); member != nullptr;)
    delete std::exchange(member, member->older);
  for (auto& segment : std::span(segments_).subspan(1)) delete[] segment.load();
}

Arena& ArenaSet::find_or_add(std::size_t stream) {
  if (Arena* const arena = find(stream)) return *arena;
  auto made = std::make_unique<Member>(pool_, watches_frees_);
  const Place place(stream);
  const std::lock_guard lock(lock_);
  if (Arena* const arena = find(stream)) return *arena;
  auto& segment = segments_[place.segment];
  if (segment.load() == nullptr) segment.store(new Slot[first_size << place.segment]());
  made->older = newest_.load();
  newest_.store(made.get());
  segment.load()[place.offset].store(made.get());
  ++count_;
  return *made.release();
}

void ArenaSet::list(Arena& arena) noexcept {
  if (arena.mark_listed()) push_listed(static_cast<Member&>(arena));
}

void ArenaSet::push_listed(Member& member) noexcept {
  const std::lock_guard lock(lock_);
  member.next_listed = nullptr;
  (last_listed_ != nullptr ? last_listed_->next_listed : first_listed_) = &member;
  last_listed_ = &member;
  ++listed_count_;
}

ArenaSet::Member* ArenaSet::pop_listed() noexcept {
  const std::lock_guard lock(lock_);
  Member* const member = first_listed_;
  if (member == nullptr) return nullptr;
  first_listed_ = member->next_listed;
  if (first_listed_ == nullptr) last_listed_ = nullptr;
  --listed_count_;
  return member;
}

std::size_t ArenaSet::live_bytes() const noexcept {
  std::size_t total = 0;
  for_each([&](const Arena& arena) { total += arena.live_bytes(); });
  return total;
}

// An exact peak would need a counter that all streams write. Instead each arena looks at the total
// when it passes its own level, and an arena at a new high lowers the levels of the others. Among
// many arenas only some of those looks are taken, so that their cost stays level.
void ArenaSet::sample_peak(Arena& arena) noexcept {
  constexpr auto relaxed = std::memory_order_relaxed;
  const std::size_t live = arena.live_bytes();
  const std::size_t count = count_.load(relaxed);
  arena.set_level(live);
  if (count > few_arenas) {
    const bool is_due = samples_.fetch_add(1, relaxed) % (count / few_arenas) == 0;
    peak_.raise(is_due ? live_bytes() : live);
    return;
  }
  auto& high = static_cast<Member&>(arena).high;
  const bool is_new_high = live > high.load(relaxed);
  if (is_new_high) high.store(live, relaxed);
  std::size_t total = 0;
  for_each([&](Arena& each) {
    const std::size_t its_live = each.live_bytes();
    total += its_live;
    if (is_new_high) each.set_level(its_live);
  });
  peak_.raise(total);
}

void ArenaSet::reset_peak() noexcept {
  for_each([](Arena& arena) {
    static_cast<Member&>(arena).high.store(arena.live_bytes());
    arena.set_level(arena.live_bytes());
  });
  peak_.reset(live_bytes());
}

}  // namespace gpubuf::detail
