// The label of the calling thread, for the record of each allocation.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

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

}  // namespace gpubuf::detail
