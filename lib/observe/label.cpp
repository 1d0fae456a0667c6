// Each thread's open labels, and the path that they make.
#include <algorithm>
#include <gpubuf/label.hpp>
#include <utility>

#include "base/process.hpp"
#include "base/user_text.hpp"
#include "observe/label_table.hpp"

namespace gpubuf {
namespace detail {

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

class OpenLabel {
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
  OpenLabel(const OpenLabel&) = delete;
  OpenLabel& operator=(const OpenLabel&) = delete;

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
