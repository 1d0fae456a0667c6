#include "pinned/region_index.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <iterator>
#include <memory>
#include <utility>

#include "base/bytes.hpp"
#include "base/process.hpp"

namespace gpubuf::detail {

namespace {

struct ChildsCopy {
  void* copy;
  void* original;
  std::size_t size;
};

// Between the handlers of one fork. A pointer, since a thread's destructors may fork too.
constinit thread_local std::vector<ChildsCopy>* childs_copies = nullptr;

void end_fork(bool is_child) noexcept {
  const std::unique_ptr<std::vector<ChildsCopy>> copies(std::exchange(childs_copies, nullptr));
  if (!copies) return;
  for (const auto& [copy, original, size] : *copies) {
    is_child ? void(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, original))
             : void(munmap(copy, size));
  }
}

}  // namespace

RegionIndex& RegionIndex::instance() { return immortal<RegionIndex>(); }

RegionIndex::RegionIndex() {
  pthread_atfork([] { run_or_report([] { instance().copy_for_child(); }); },
                 [] { end_fork(false); }, [] { end_fork(true); });
}

void RegionIndex::copy_for_child() {
  if (forked()) return;
  const std::shared_lock lock(mutex_);
  childs_copies = new std::vector<ChildsCopy>;
  childs_copies->reserve(entries_.size());
  for (const auto& [address, entry] : entries_) {
    const std::size_t size = entry.region.size();
    if (!entry.is_inherited || !entry.shard->has_live_block_in(address, size)) continue;
    if (void* const copy = entry.region.copy_for_child())
      childs_copies->push_back({copy, to_pointer(address), size});
  }
}

void RegionIndex::add(const Entry& entry) {
  const std::lock_guard lock(mutex_);
  entries_.emplace(entry.region.address(), entry);
}

void RegionIndex::move_to(std::uintptr_t region, PinnedShard& shard) noexcept {
  const std::lock_guard lock(mutex_);
  entries_.at(region).shard = &shard;
}

void RegionIndex::remove(std::uintptr_t region) noexcept {
  const std::lock_guard lock(mutex_);
  entries_.erase(region);
}

bool RegionIndex::overlaps(std::uintptr_t address, std::size_t bytes) {
  const std::shared_lock lock(mutex_);
  const auto after = entries_.lower_bound(address + bytes);
  return after != entries_.begin() && end_of(std::prev(after)->second) > address;
}

void RegionIndex::add_lost(std::uintptr_t block) {
  const std::lock_guard lock(mutex_);
  lost_.insert(block);
}

bool RegionIndex::remove_lost(std::uintptr_t block) noexcept {
  const std::lock_guard lock(mutex_);
  return lost_.erase(block) != 0;
}

bool RegionIndex::has_lost_in(const PinnedRegion& region) noexcept {
  const std::shared_lock lock(mutex_);
  return lost_.lower_bound(region.address()) != lost_.lower_bound(region.address() + region.size());
}

}  // namespace gpubuf::detail
