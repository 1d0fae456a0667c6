#include "transfer/pending_writes.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "staging/queued_copy.hpp"

namespace gpubuf::detail {
namespace {

struct Writes {
  Mutex<LockRank::transfer_state> mutex;
  std::list<const PendingWrite*> list;
};

}  // namespace

PendingWrite::PendingWrite(const std::byte* data, std::size_t bytes,
                           std::shared_ptr<const QueuedCopy> copy)
    : start_(detail::to_address(data)),
      end_(start_ + (data != nullptr ? bytes : 1)),
      copy_(std::move(copy)) {
  auto& writes = immortal<Writes>();
  const std::lock_guard lock(writes.mutex);
  entry_ = writes.list.insert(writes.list.end(), this);
  ++count;
}

PendingWrite::~PendingWrite() {
  if (forked()) return;
  auto& writes = immortal<Writes>();
  const std::lock_guard lock(writes.mutex);
  writes.list.erase(entry_);
  --count;
}

bool PendingWrite::search(const std::byte* data, std::size_t bytes) noexcept {
  if (forked()) return false;
  const std::uintptr_t start = detail::to_address(data);
  auto& writes = immortal<Writes>();
  const std::lock_guard lock(writes.mutex);
  return std::ranges::any_of(writes.list, [&](const PendingWrite* write) {
    return write->start_ < start + bytes && start < write->end_ && !write->copy_->has_ended();
  });
}

}  // namespace gpubuf::detail
