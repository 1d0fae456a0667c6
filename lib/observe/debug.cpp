// The debugging settings, and the hooks that act on them.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <gpubuf/debug.hpp>
#include <memory>
#include <stdexcept>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/process.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "observe/debug_leaks.hpp"
#include "observe/debug_observer.hpp"
#include "observe/debug_trace.hpp"
#include "observe/history.hpp"
#include "observe/hooks.hpp"

namespace gpubuf {
namespace detail {

constinit std::atomic<bool> hooks_wanted{true};

namespace {

constinit std::atomic<bool> environment_read{false};

/// Guarded by `mutex`, but for the atomics, which repeat `options` for those who hold no lock.
struct Aids {
  ObserverMutex mutex;
  DebugOptions options;
  std::atomic<bool> poison{false};
  std::atomic<bool> streams{false};
  std::atomic<bool> log{false};
  std::atomic<bool> notes{false};  // `log` or `history`
  std::unique_ptr<LeakList> leaks;
  std::unique_ptr<TraceRecorder> trace;
  std::vector<BlockObserver*> others;
  std::unordered_map<const void*, LabelPath> labels;  // of live blocks, for `log` and `history`
  bool snapshot_claimed = false;

  DebugOptions replace(DebugOptions wanted) {
    auto fresh_leaks = wanted.leaks && !leaks ? std::make_unique<LeakList>() : nullptr;
    if (wanted.trace != options.trace) {
      trace = wanted.trace.empty() ? nullptr : std::make_unique<TraceRecorder>(wanted.trace);
    }
    if (wanted.leaks != options.leaks) leaks = std::move(fresh_leaks);
    notes = wanted.log || wanted.history;
    if (!notes) labels.clear();
    if (!wanted.history) PoolHistory::forget_all();
    if (wanted.snapshot != options.snapshot) snapshot_claimed = false;
    poison = wanted.poison;
    streams = wanted.streams;
    log = wanted.log;
    std::swap(options, wanted);
    publish();
    return wanted;
  }

  void publish() const noexcept {
    hooks_wanted = poison || streams || notes || leaks || trace || !others.empty();
  }

  /// Returns the block's label, if an aid needs it.
  LabelPath note(const BlockEvent& block, bool is_free) {
    if (!notes) return nullptr;
    const auto earlier = labels.extract(block.data);
    LabelPath label = !is_free ? label_of(block) : earlier ? earlier.mapped() : nullptr;
    if (!is_free && label) labels.emplace(block.data, label);
    if (options.history) PoolHistory::record(block, label, is_free);
    return label;
  }

  /// Applies all that is valid in `words`, and throws about the rest.
  void start_with(const char* words) {
    DebugWords read = read_debug_words(words);
    try {
      replace(read.options);
    } catch (const std::invalid_argument& error) {
      read.options.trace.clear();
      replace(read.options);
      read.complaint += formatted("{}{}", read.complaint.empty() ? "" : "; ", error.what());
    }
    if (!read.complaint.empty()) throw std::invalid_argument("GPUBUF_DEBUG: " + read.complaint);
  }
};

Aids& aids() noexcept {
  Aids& state = immortal<Aids>();
  if (environment_read) return state;
  std::exception_ptr failure;
  {
    const std::lock_guard lock(state.mutex);
    if (environment_read) return state;
    try {
      if (const char* words = std::getenv("GPUBUF_DEBUG")) state.start_with(words);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    state.publish();
    environment_read = true;
  }
  if (failure) report(failure);
  return state;
}

void poison_device(const BlockEvent& block, unsigned char pattern) {
  if (block.stream == nullptr) return;
  check(cudaMemsetAsync(block.data, pattern, block.bytes, block.stream), "cudaMemsetAsync",
        block.bytes);
}

void note_and_log(const BlockEvent& block, bool is_free) {
  std::unique_lock lock(aids().mutex);
  const LabelPath label = aids().note(block, is_free);
  lock.unlock();
  if (!logging()) return;
  const void* const stream = block.stream;
  const std::string order = stream != nullptr ? formatted(" on stream {}", stream) : "";
  std::fprintf(stderr, "gpubuf: %s %s%s\n", is_free ? "free" : "allocate",
               describe(block, label).c_str(), order.c_str());
}

void tell_observers(void (BlockObserver::*event)(const BlockEvent&), const BlockEvent& block) {
  Aids& state = aids();
  const std::lock_guard lock(state.mutex);
  for (BlockObserver* observer : state.others) (observer->*event)(block);
  if (state.leaks) (*state.leaks.*event)(block);
  if (state.trace) (*state.trace.*event)(block);
}

// Runs after the destructors of static objects, in this module and in all that depend on it.
[[gnu::destructor(101)]] void list_leaks_at_exit() noexcept {
  if (environment_read && !forked())
    run_or_report([] { std::fputs(leak_report().c_str(), stderr); });
}

}  // namespace

void on_allocate(const BlockEvent& block) noexcept {
  if (forked()) return;
  if (aids().poison) {
    if (block.device < 0) {
      std::memset(block.data, poison_new, block.bytes);
    } else {
      run_or_report([&] { poison_device(block, poison_new); });
    }
  }
  if (aids().notes) run_or_report([&] { note_and_log(block, false); });
  run_or_report([&] { tell_observers(&BlockObserver::allocated, block); });
}

void on_free(const BlockEvent& block) noexcept {
  if (forked()) return;
  // Not pinned memory: a queued upload may still have to read it.
  if (aids().poison && block.device >= 0)
    run_or_report([&] { poison_device(block, poison_freed); });
  if (aids().notes) run_or_report([&] { note_and_log(block, true); });
  run_or_report([&] { tell_observers(&BlockObserver::freed, block); });
}

void on_other_stream(const void* data, std::size_t bytes, cudaStream_t home,
                     cudaStream_t stream) noexcept {
  if (forked() || !aids().streams) return;
  run_or_report([&] {
    throw std::logic_error(
        formatted("{} bytes at {} are used on stream {}, but their home is stream {}", bytes, data,
                  printable(stream), printable(home)));
  });
}

std::unique_lock<ObserverMutex> lock_observers() {
  refuse_if_forked();
  return std::unique_lock(aids().mutex);
}

void add_observer(BlockObserver& observer) {
  const auto lock = lock_observers();
  aids().others.push_back(&observer);
  aids().publish();
}

void remove_observer(BlockObserver& observer) noexcept {
  if (forked()) return;
  const auto lock = lock_observers();
  std::erase(aids().others, &observer);
  aids().publish();
}

bool poisoning() noexcept { return hooks_on() && aids().poison; }

bool logging() noexcept { return aids().log; }

std::string claim_snapshot_file() {
  const auto lock = lock_observers();
  return std::exchange(aids().snapshot_claimed, true) ? std::string() : aids().options.snapshot;
}

}  // namespace detail

DebugOptions debug_options() {
  const auto lock = detail::lock_observers();
  return detail::aids().options;
}

DebugOptions set_debug(const DebugOptions& options) {
  const auto lock = detail::lock_observers();
  return detail::aids().replace(options);
}

std::string leak_report() {
  const auto lock = detail::lock_observers();
  return detail::aids().leaks ? detail::aids().leaks->text() : std::string();
}

}  // namespace gpubuf
