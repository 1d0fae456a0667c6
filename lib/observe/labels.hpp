// Labels: that of the calling thread, for the record of each allocation, and the paths of all.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/mutex.hpp"
#include "base/scopes.hpp"

namespace gpubuf::detail {

/// Stands for a path in the LabelTable. 0 is no label.
using LabelId = std::uint32_t;

/// Atomic, since a label may end on another thread.
inline constinit thread_local std::atomic<LabelId> thread_label{0};

/// In a shared library a thread-local costs a call, which a program with no label is spared.
inline constinit std::atomic<bool> any_label_made{false};

inline LabelId current_label() noexcept {
  if (!any_label_made.load(std::memory_order_relaxed)) return 0;
  return thread_label.load(std::memory_order_relaxed);
}

// A block does not count its label, which would cost an allocation an atomic update. Instead the
// table looks through all pools' blocks now and then, with no lock, and forgets the other paths.

/// How the label of a pool's block must be written.
inline void set_label(LabelId& field, LabelId label = current_label()) noexcept {
  std::atomic_ref(field).store(label, std::memory_order_relaxed);
}

/// The labels that such a look has found.
class LabelMarks {
public:
  explicit LabelMarks(std::size_t labels) : marks_(labels) {}

  void mark(LabelId& field) noexcept {
    const LabelId label = std::atomic_ref(field).load(std::memory_order_relaxed);
    if (label < marks_.size()) marks_[label] = true;
    ++fields_;
  }
  [[nodiscard]] bool has(LabelId label) const noexcept { return marks_[label]; }
  [[nodiscard]] std::size_t fields() const noexcept { return fields_; }

private:
  std::vector<bool> marks_;
  std::size_t fields_ = 0;
};

/// Marks the label of every block, and may mark more. It may take only spin locks. Whoever makes
/// the blocks sets this before the first.
inline constinit std::atomic<void (*)(LabelMarks&)> mark_block_labels{nullptr};

/// Outlives its id. Null is no label.
using LabelPath = std::shared_ptr<const std::string>;

/// An id keeps its path while it is held, or is in a pool's block, or a LabelReader may have seen
/// it there. So the table's size follows the blocks, not the number of labels ever made.
class LabelTable {
public:
  static LabelTable& instance() { return immortal<LabelTable>(); }

  /// Every other member needs this. It also guards each thread's list of open labels.
  [[nodiscard]] auto lock() noexcept { return std::unique_lock(mutex_); }

  [[nodiscard]] LabelId hold(std::string_view path);

  void release(LabelId label) noexcept {
    if (label == 0) return;
    GPUBUF_ASSERT(slots_[label].holds != 0);
    --slots_[label].holds;
  }

  [[nodiscard]] const LabelPath& path(LabelId label) const noexcept {
    GPUBUF_ASSERT(label < slots_.size());
    return slots_[label].path;
  }

private:
  friend class LabelReader;

  static constexpr std::size_t fewest_between_sweeps = 4096;
  // A sweep reads every block, so with many blocks there are fewer sweeps.
  static constexpr std::size_t blocks_per_new_path = 32;

  struct Slot {
    LabelPath path;
    std::size_t holds = 0;
    std::uint64_t unused_since = 0;  // the first sweep that found no use since it was held, or 0
  };

  void sweep();

  Mutex<LockRank::innermost> mutex_;
  std::vector<Slot> slots_{1};
  std::vector<LabelId> vacant_;
  std::unordered_map<std::string_view, LabelId> ids_;
  std::size_t sweep_at_ = fewest_between_sweeps;
  std::uint64_t sweeps_ = 0;
  std::multiset<std::uint64_t> readers_;  // for each, the sweeps before it began
};

/// Ids that are read from live blocks while this lives keep their paths until it ends.
class LabelReader : Immovable {
public:
  LabelReader() {
    const auto lock = table_.lock();
    entry_ = table_.readers_.insert(table_.sweeps_);
  }
  ~LabelReader() {
    const auto lock = table_.lock();
    table_.readers_.erase(entry_);
  }

  [[nodiscard]] LabelPath path(LabelId label) const noexcept {
    const auto lock = table_.lock();
    return table_.path(label);
  }

private:
  LabelTable& table_ = LabelTable::instance();
  std::multiset<std::uint64_t>::iterator entry_;
};

[[nodiscard]] LabelPath current_label_path() noexcept;

}  // namespace gpubuf::detail
