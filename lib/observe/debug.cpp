// The debugging settings, and the hooks that act on them.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <gpubuf/debug.hpp>
#include <memory>
#include <stdexcept>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/process.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "observe/history.hpp"
#include "observe/hooks.hpp"
#include "observe/trace_recorder.hpp"

namespace gpubuf {
namespace detail {

constinit std::atomic<bool> hooks_wanted{true};

namespace {

constinit std::atomic<bool> environment_read{false};

struct Word {
  std::string_view name;
  bool DebugOptions::*flag = nullptr;
  std::string DebugOptions::*file = nullptr;  // in place of a flag: the name is followed by one
};

constexpr std::array known_words{Word{"poison", &DebugOptions::poison},
                                 Word{"streams", &DebugOptions::streams},
                                 Word{"leaks", &DebugOptions::leaks},
                                 Word{"log", &DebugOptions::log},
                                 Word{"trace=", nullptr, &DebugOptions::trace},
                                 Word{"history", &DebugOptions::history},
                                 Word{"snapshot=", nullptr, &DebugOptions::snapshot}};

// Applies the words that are known, and returns a complaint about the others, if there are any.
std::string read_words(std::string_view words, DebugOptions& options) {
  std::string complaint;
  while (!words.empty()) {
    const std::size_t length = std::min(words.find(','), words.size());
    const std::string_view word = trimmed(words.substr(0, length));
    words.remove_prefix(std::min(length + 1, words.size()));
    const auto known = std::ranges::find_if(known_words, [&](const Word& each) {
      return each.flag != nullptr ? word == each.name
                                  : word.starts_with(each.name) && word != each.name;
    });
    if (known == known_words.end()) {
      if (!word.empty()) complaint += formatted("unknown debugging word \"{}\"; ", word);
    } else if (known->flag != nullptr) {
      options.*(known->flag) = true;
    } else {
      options.*(known->file) = word.substr(known->name.size());
    }
  }
  if (complaint.empty()) return complaint;
  for (std::string_view before = "the known ones are "; const Word& known : known_words)
    complaint +=
        formatted("{}{}{}", std::exchange(before, ", "), known.name, known.file ? "FILE" : "");
  return complaint;
}

struct LiveBlock {
  std::uint64_t number;  // among the allocations since `leaks` was turned on, or 0
  BlockEvent block;
  LabelPath label;

  /// As in `4096 bytes at 0x7f00 (pool, device 0) for "weights"`.
  [[nodiscard]] std::string text() const {
    const std::string place = block.device < 0 ? "host" : formatted("device {}", block.device);
    return formatted("{} bytes at {} ({}, {}){}", block.bytes, block.data, block.source, place,
                     label ? " for " + in_quotes(*label) : "");
  }
};

/// Guarded by `mutex`, but for the atomics, which repeat `options` for those who hold no lock.
struct Aids {
  ObserverMutex mutex;
  DebugOptions options;
  std::atomic<bool> poison{false};
  std::atomic<bool> streams{false};
  std::atomic<bool> log{false};
  std::unique_ptr<TraceRecorder> trace;
  std::vector<BlockObserver*> others;
  std::unordered_map<const void*, LiveBlock> live;  // while an aid needs them
  std::uint64_t allocations = 0;
  bool snapshot_claimed = false;

  [[nodiscard]] bool needs_live() const noexcept {
    return options.leaks || options.log || options.history;
  }

  DebugOptions replace(DebugOptions wanted) {
    if (wanted.trace != options.trace)
      trace = wanted.trace.empty() ? nullptr : std::make_unique<TraceRecorder>(wanted.trace);
    if (wanted.leaks != options.leaks) {
      allocations = 0;
      for (auto& [data, each] : live) each.number = 0;
    }
    if (!wanted.history) PoolHistory::forget_all();
    if (wanted.snapshot != options.snapshot) snapshot_claimed = false;
    std::swap(options, wanted);
    if (!needs_live()) live.clear();
    publish();
    return wanted;
  }

  void publish() noexcept {
    poison = options.poison;
    streams = options.streams;
    log = options.log;
    hooks_wanted = poison || streams || needs_live() || trace || !others.empty();
  }

  void note(const BlockEvent& block, bool is_free) {
    const auto earlier = live.extract(block.data);
    LiveBlock now{0, block, is_free && earlier ? earlier.mapped().label : nullptr};
    if (!is_free) {
      now.number = options.leaks ? ++allocations : 0;
      now.label = block.label ? LabelReader().path(*block.label) : current_label_path();
      live.emplace(block.data, now);
    }
    if (options.history) PoolHistory::record(block, now.label, is_free);
    if (!options.log) return;
    const std::string order =
        block.stream != nullptr ? formatted(" on stream {}", printable(block.stream)) : "";
    std::fprintf(stderr, "gpubuf: %s %s%s\n", is_free ? "free" : "allocate", now.text().c_str(),
                 order.c_str());
  }

  /// Applies all that is valid in `words`, and throws about the rest.
  void start_with(const char* words) {
    DebugOptions wanted;
    std::string complaint = read_words(words, wanted);
    try {
      replace(wanted);
    } catch (const std::invalid_argument& error) {
      wanted.trace.clear();
      replace(wanted);
      complaint += formatted("{}{}", complaint.empty() ? "" : "; ", error.what());
    }
    if (!complaint.empty()) throw std::invalid_argument("GPUBUF_DEBUG: " + complaint);
  }
};

Aids& aids() noexcept {
  Aids& state = immortal<Aids>();
  if (environment_read) return state;
  const std::lock_guard lock(state.mutex);
  if (environment_read) return state;
  if (const char* words = std::getenv("GPUBUF_DEBUG"))
    run_or_report([&] { state.start_with(words); });
  state.publish();
  environment_read = true;
  return state;
}

void tell_aids(const BlockEvent& block, bool is_free) noexcept {
  if (forked()) return;
  Aids& state = aids();
  // Not freed pinned memory: a queued upload may still have to read it.
  if (state.poison && block.device < 0 && !is_free)
    std::memset(block.data, poison_new, block.bytes);
  if (state.poison && block.device >= 0 && block.stream != nullptr)
    run_or_report([&] {
      queue_memset(block.data, is_free ? poison_freed : poison_new, block.bytes, block.stream);
    });
  const auto event = is_free ? &BlockObserver::freed : &BlockObserver::allocated;
  const std::lock_guard lock(state.mutex);
  if (state.needs_live()) run_or_report([&] { state.note(block, is_free); });
  for (BlockObserver* observer : state.others) run_or_report([&] { (observer->*event)(block); });
  if (state.trace) run_or_report([&] { (*state.trace.*event)(block); });
}

// Runs after the destructors of static objects, in this module and in all that depend on it.
[[gnu::destructor(101)]] void list_leaks_at_exit() noexcept {
  if (environment_read && !forked())
    run_or_report([] { std::fputs(leak_report().c_str(), stderr); });
}

}  // namespace

void on_allocate(const BlockEvent& block) noexcept { tell_aids(block, false); }

void on_free(const BlockEvent& block) noexcept { tell_aids(block, true); }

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
  std::map<std::uint64_t, const detail::LiveBlock*> oldest_first;
  for (const auto& [data, each] : detail::aids().live) oldest_first[each.number] = &each;
  oldest_first.erase(0);
  std::size_t bytes = 0;
  std::string lines;
  for (const auto& [number, each] : oldest_first) {
    bytes += each->block.bytes;
    lines += detail::formatted("  allocation {}: {}\n", number, each->text());
  }
  if (lines.empty()) return lines;
  return detail::formatted("gpubuf: {} bytes still live in {}\n{}", bytes,
                           detail::counted(oldest_first.size(), "block"), lines);
}

DebugOptions parse_debug_options(std::string_view words) {
  DebugOptions options;
  const std::string complaint = detail::read_words(words, options);
  if (!complaint.empty()) throw std::invalid_argument(complaint);
  return options;
}

}  // namespace gpubuf
