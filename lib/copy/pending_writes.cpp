#include "copy/pending_writes.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "staging/queued_copy.hpp"

namespace gpubuf::detail {
namespace {

// A stream that is stuck looks like one with a long kernel, and few kernels take this long.
constexpr std::chrono::seconds exit_patience{10};
constexpr std::chrono::milliseconds look_at_write_every{50};

struct Writes {
  Mutex<LockRank::table> mutex;
  std::list<PendingWrite::Entry> list;
};

template <std::predicate<const FileId&> Wanted>
std::vector<PendingWrite::Entry> writes_into(Wanted is_wanted) {
  if (forked()) return {};
  const Locked<Writes> writes;
  std::vector<PendingWrite::Entry> found;
  for (const PendingWrite::Entry& write : writes->list) {
    if (is_wanted(write.target.file)) found.push_back(write);
  }
  return found;
}

void finish_file_writes() noexcept {
  using Clock = std::chrono::steady_clock;
  run_or_report([] {
    auto last_sign = Clock::now();
    for (const auto& [target, copy] : writes_into([](FileId file) { return file != FileId(); })) {
      const std::atomic<unsigned>& signs = copy->ring().signs_of_life;
      while (!copy->has_ended() && Clock::now() < last_sign + exit_patience) {
        const unsigned before = signs.load();
        copy->await_end(look_at_write_every);
        if (signs.load() != before) last_sign = Clock::now();
      }
      copy->outcome().note_dropped();
      copy->outcome().report_if_unseen();
      if (copy->has_ended()) continue;
      report(std::make_exception_ptr(std::runtime_error(formatted(
          "gpubuf: the program is ending, and {} bytes at offset {} of '{}' have not been written: "
          "their stream has not moved for {} s",
          target.end - target.start, target.start, target.path, exit_patience.count()))));
    }
  });
}

}  // namespace

PendingWrite::PendingWrite(WriteTarget target, std::shared_ptr<QueuedCopy> copy) {
  set_exit_step(ExitStep::file_writes, finish_file_writes);
  const Locked<Writes> writes;
  entry_ = writes->list.insert(writes->list.end(), {std::move(target), std::move(copy)});
  ++count;
}

PendingWrite::~PendingWrite() {
  if (forked()) return;
  const Locked<Writes> writes;
  writes->list.erase(entry_);
  --count;
}

bool PendingWrite::search(const std::byte* data, std::size_t bytes) noexcept {
  if (forked()) return false;
  const std::uintptr_t start = detail::to_address(data);
  const Locked<Writes> writes;
  return std::ranges::any_of(writes->list, [&](const Entry& write) {
    return write.target.file == FileId() && write.target.start < start + bytes &&
           start < write.target.end && !write.copy->has_ended();
  });
}

std::uint64_t PendingWrite::end_in(FileId file) {
  std::uint64_t end = 0;
  for (const auto& [target, copy] : writes_into([&](FileId id) { return id == file; })) {
    if (!copy->has_ended()) end = std::max(end, target.end);
  }
  return end;
}

void PendingWrite::await_all_into(FileId file) {
  for (const Entry& write : writes_into([&](FileId id) { return id == file; })) {
    while (!write.copy->has_ended()) write.copy->await_end(look_at_write_every);
  }
}

}  // namespace gpubuf::detail
