#include "observe/label_table.hpp"

#include <algorithm>

#include "base/process.hpp"

namespace gpubuf::detail {

LabelTable& LabelTable::instance() { return immortal<LabelTable>(); }

LabelId LabelTable::hold(std::string_view path) {
  if (path.empty()) return 0;
  auto found = ids_.find(path);
  if (found == ids_.end()) {
    if (ids_.size() >= sweep_at_) sweep();
    if (vacant_.empty()) {
      slots_.emplace_back();
      vacant_.push_back(static_cast<LabelId>(slots_.size() - 1));
    }
    LabelPath copy = std::make_shared<const std::string>(path);
    found = ids_.emplace(*copy, vacant_.back()).first;
    slots_[found->second].path = std::move(copy);
    vacant_.pop_back();
  }
  Slot& slot = slots_[found->second];
  ++slot.holds;
  slot.unused_since = 0;
  return found->second;
}

void LabelTable::release(LabelId label) noexcept {
  if (label == 0) return;
  GPUBUF_ASSERT(slots_[label].holds != 0);
  --slots_[label].holds;
}

const LabelPath& LabelTable::path(LabelId label) const noexcept {
  GPUBUF_ASSERT(label < slots_.size());
  return slots_[label].path;
}

// Only a held id is written to a block, so one that is not held cannot appear behind the look. The
// exception is an allocation whose label another thread ends meanwhile: it may get a wrong one.
void LabelTable::sweep() {
  LabelMarks marks(slots_.size());
  if (const auto mark = mark_block_labels.load()) mark(marks);
  vacant_.reserve(slots_.size());
  ++sweeps_;
  const std::uint64_t oldest_reader = readers_.empty() ? sweeps_ : *readers_.begin();
  std::size_t in_use = 0;
  for (LabelId label = 1; label < slots_.size(); ++label) {
    Slot& slot = slots_[label];
    if (!slot.path) continue;
    if (slot.holds != 0 || marks.has(label)) {
      ++in_use;
      continue;
    }
    if (slot.unused_since == 0) slot.unused_since = sweeps_;
    if (slot.unused_since > oldest_reader) continue;
    ids_.erase(*slot.path);
    slot = {};
    vacant_.push_back(label);
  }
  sweep_at_ =
      ids_.size() + std::max({fewest_between_sweeps, in_use, marks.fields() / blocks_per_new_path});
}

LabelReader::LabelReader() {
  const auto lock = table_.lock();
  entry_ = table_.readers_.insert(table_.sweeps_);
}

LabelReader::~LabelReader() {
  const auto lock = table_.lock();
  table_.readers_.erase(entry_);
}

LabelPath LabelReader::path(LabelId label) const noexcept {
  const auto lock = table_.lock();
  return table_.path(label);
}

LabelPath current_label_path() noexcept {
  if (current_label() == 0 || forked()) return nullptr;
  LabelTable& table = LabelTable::instance();
  const auto lock = table.lock();
  return table.path(current_label());
}

}  // namespace gpubuf::detail
