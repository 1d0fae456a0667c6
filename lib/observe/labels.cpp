// Each thread's open labels, and the path that they make.
#include "observe/labels.hpp"

#include <algorithm>
#include <gpubuf/label.hpp>

#include "base/text.hpp"

namespace gpubuf {
namespace detail {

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

LabelPath current_label_path() noexcept {
  if (current_label() == 0 || forked()) return nullptr;
  LabelTable& table = LabelTable::instance();
  const auto lock = table.lock();
  return table.path(current_label());
}

/// Guarded by the table's lock.
struct ThreadLabels {
  std::atomic<LabelId>* current = &thread_label;  // null once the thread has ended
  std::vector<OpenLabel*> open;                   // the outermost first
};

namespace {

constinit thread_local bool thread_has_ended = false;

struct ThreadEnd {
  ~ThreadEnd() {
    thread_has_ended = true;
    if (forked()) return;
    const auto lock = LabelTable::instance().lock();
    std::exchange(labels->current, nullptr)->store(0, std::memory_order_relaxed);
  }

  std::shared_ptr<ThreadLabels> labels = std::make_shared<ThreadLabels>();
};

const std::shared_ptr<ThreadLabels>& labels_of_this_thread() {
  static thread_local const ThreadEnd end;
  return end.labels;
}

}  // namespace

class OpenLabel : Immovable {
public:
  explicit OpenLabel(std::string_view name)
      : name_(name.substr(0, Label::max_path_bytes + 1)), thread_(labels_of_this_thread()) {
    const auto lock = table_.lock();
    std::vector<OpenLabel*>& open = thread_->open;
    if (open.size() == open.capacity()) open.reserve(2 * open.size() + 1);
    nest_at(open.size());
    open.push_back(this);
    if (!any_label_made) any_label_made = true;  // written once, so that all cores keep it cached
    publish();
  }

  ~OpenLabel() {
    if (forked()) return;
    const auto lock = table_.lock();
    std::vector<OpenLabel*>& open = thread_->open;
    auto place = std::find(open.rbegin(), open.rend(), this).base();
    place = open.erase(std::prev(place));
    table_.release(id_);
    // Or labels that overlap, each opened before the last one ends, would make an ever longer path.
    run_or_report([&] {
      for (; place != open.end(); ++place)
        (*place)->nest_at(static_cast<std::size_t>(place - open.begin()));
    });
    publish();
  }

private:
  void nest_at(std::size_t depth) {
    const std::string path =
        depth == 0 ? name_ : *table_.path(thread_->open[depth - 1]->id_) + '/' + name_;
    table_.release(std::exchange(id_, table_.hold(shortened(path, Label::max_path_bytes))));
  }

  void publish() const noexcept {
    if (thread_->current == nullptr) return;
    thread_->current->store(thread_->open.empty() ? 0 : thread_->open.back()->id_,
                            std::memory_order_relaxed);
  }

  LabelTable& table_ = LabelTable::instance();
  const std::string name_;
  const std::shared_ptr<ThreadLabels> thread_;
  LabelId id_ = 0;
};

}  // namespace detail

Label::Label(std::string_view name) {
  if (name.empty() || detail::forked() || detail::thread_has_ended) return;
  open_ = std::make_unique<detail::OpenLabel>(name);
}

Label::~Label() = default;

std::string Label::current() {
  const detail::LabelPath path = detail::current_label_path();
  return path ? *path : std::string();
}

}  // namespace gpubuf
