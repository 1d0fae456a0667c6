#include "sim/scheduler.hpp"

#include <algorithm>
#include <list>
#include <thread>
#include <utility>

#include "sim/device.hpp"
#include "sim/workers.hpp"

namespace gpubuf::sim::detail {
namespace {

using std::chrono::steady_clock;

// Long enough for a trivial host function to get through a worker, short enough for a held stream.
constexpr std::chrono::milliseconds query_patience{2};

// A host function that nobody asks about starts after one to two of these.
constexpr std::chrono::milliseconds nudge_period{25};

// Host threads open a gate with no call, so it is polled: less and less often while nothing moves.
constexpr std::chrono::microseconds shortest_watch{50};
constexpr std::chrono::microseconds longest_watch{2000};

// Behind a wait on a value, an H200 took 768 operations without blocking, but not 3,072.
constexpr std::uint64_t queue_depth = 1024;

struct Timeline {
  // known <= done <= started <= issued, and started > done only while a host function runs.
  std::uint64_t known = 0;
  std::uint64_t done = 0;
  std::uint64_t started = 0;
  std::uint64_t issued = 0;
  std::uint64_t stuck_in_pass = 0;
  std::uint64_t last_gate = 0;
  std::uint64_t watched_gate = 0;
  std::list<Operation> pending;
  int device = 0;
  bool closing = false;
  bool listed_busy = false;
};

struct Scheduler {
  std::vector<std::unique_ptr<Timeline>> timelines;
  std::vector<Slot> free_slots;
  std::vector<Slot> busy;  // every timeline with pending work, and some that have run dry
  std::condition_variable progress;
  std::uint64_t pass = 0;
  std::uint64_t host_functions_started = 0;

  std::optional<std::uint64_t> random_state;
  std::uint64_t eagerness = 0;  // in eighths: the chance of running one more operation early

  std::vector<Stamp> to_nudge;
  std::condition_variable nudge_wanted;
  bool nudger_started = false;

  std::vector<Stamp> watched;  // what the host polls for, and closed gates that were run into
  std::condition_variable watch_wanted;
  bool watcher_started = false;
};

// What has to be done before this thread's call may return.
constinit thread_local Stamp queue_space;

Scheduler& scheduler() { return immortal<Scheduler>(); }

Timeline& timeline(Slot slot) { return *scheduler().timelines[slot]; }

// SplitMix64, since the standard's distributions differ between libraries and a seed should not.
std::uint64_t random_below(std::uint64_t bound) {
  std::uint64_t bits = *scheduler().random_state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return (bits ^ (bits >> 31)) % bound;
}

void recycle_if_finished(Slot slot) {
  auto& line = timeline(slot);
  if (!line.closing || line.known != line.issued) return;
  line.closing = false;
  scheduler().free_slots.push_back(slot);
}

void watch_forever();

void watch(Stamp stamp) {
  auto& state = scheduler();
  if (!std::exchange(state.watcher_started, true)) std::thread(watch_forever).detach();
  state.watched.push_back(stamp);
  state.watch_wanted.notify_one();
}

bool is_at_closed_gate(Slot slot) {
  auto& line = timeline(slot);
  const auto& gate = line.pending.front().gate;
  if (!gate || gate()) return false;
  const std::uint64_t tick = line.started + 1;
  if (std::exchange(line.watched_gate, tick) != tick) watch({slot, tick});
  return true;
}

void start_next(Timeline& line) {
  Operation operation = std::move(line.pending.front());
  line.pending.pop_front();
  const std::uint64_t tick = ++line.started;
  if (!operation.host_function) {
    line.done = tick;
    if (operation.device_work) operation.device_work();
    if (operation.gate) scheduler().progress.notify_all();
    return;
  }
  ++scheduler().host_functions_started;
  run_on_worker([function = std::move(operation.host_function)] { function(cudaSuccess); },
                [&line, tick] {
                  line.done = std::max(line.done, tick);
                  scheduler().progress.notify_all();
                });
}

// Runs what the goals depend on and nothing else, as far as host functions and gates allow. The
// stack is explicit because a chain of waits can be as long as there are streams.
bool advance(std::span<const Stamp> goals) {
  const std::uint64_t pass = ++scheduler().pass;
  const auto can_move = [&](Stamp stamp) {
    return !is_done(stamp) && timeline(stamp.slot).stuck_in_pass != pass;
  };
  std::vector<Stamp> stack(goals.begin(), goals.end());
  while (!stack.empty()) {
    if (!can_move(stack.back())) {
      stack.pop_back();
      continue;
    }
    auto& line = timeline(stack.back().slot);
    if (line.started > line.done) {
      line.stuck_in_pass = pass;
      continue;
    }
    auto& waits = line.pending.front().waits;
    std::erase_if(waits, is_done);
    const std::size_t depth = stack.size();
    std::ranges::copy_if(waits, std::back_inserter(stack), can_move);
    if (waits.empty() && !is_at_closed_gate(stack.back().slot)) {
      start_next(line);
    } else if (stack.size() == depth) {
      line.stuck_in_pass = pass;
    }
  }
  return std::ranges::all_of(goals, is_done);
}

bool advance(Stamp goal) { return advance({&goal, 1}); }

// Returns false once nothing is queued anywhere.
bool run_random_operation() {
  auto& busy = scheduler().busy;
  while (!busy.empty()) {
    Slot& slot = busy[random_below(busy.size())];
    auto& line = timeline(slot);
    if (!line.pending.empty()) {
      advance(Stamp{slot, line.done + 1});
      return true;
    }
    line.listed_busy = false;
    slot = busy.back();
    busy.pop_back();
  }
  return false;
}

void nudge_forever() {
  auto& state = scheduler();
  for (;;) {
    const Lock lock;
    while (state.to_nudge.empty()) sleep_on(state.nudge_wanted);
    const auto overdue = state.to_nudge;
    const auto deadline = steady_clock::now() + nudge_period;
    while (sleep_on(state.nudge_wanted, deadline)) {
    }
    advance(overdue);
    std::erase_if(state.to_nudge, is_done);
  }
}

void watch_forever() {
  auto& state = scheduler();
  for (auto pause = shortest_watch;;) {
    const Lock lock;
    while (state.watched.empty()) sleep_on(state.watch_wanted);
    advance(std::vector(state.watched));  // a copy, since running into a gate adds to it
    const bool moved = std::erase_if(state.watched, is_done) != 0;
    pause = moved ? shortest_watch : std::min(2 * pause, longest_watch);
    if (sleep_on(state.watch_wanted, steady_clock::now() + pause)) pause = shortest_watch;
  }
}

void nudge_later(Stamp stamp) {
  auto& state = scheduler();
  if (!std::exchange(state.nudger_started, true)) std::thread(nudge_forever).detach();
  if (state.to_nudge.empty()) state.nudge_wanted.notify_one();
  state.to_nudge.push_back(stamp);
}

}  // namespace

Stamp open_timeline(int device) {
  auto& state = scheduler();
  if (state.free_slots.empty()) {
    state.timelines.push_back(std::make_unique<Timeline>());
    // With room for every slot, closing a timeline never allocates.
    state.free_slots.reserve(state.timelines.capacity());
    state.free_slots.push_back(static_cast<Slot>(state.timelines.size() - 1));
  }
  const Slot slot = state.free_slots.back();
  state.free_slots.pop_back();
  timeline(slot).device = device;
  return {slot, timeline(slot).issued};
}

void close_timeline(Slot slot) noexcept {
  timeline(slot).closing = true;
  recycle_if_finished(slot);
}

int device_of(Slot slot) { return timeline(slot).device; }

Stamp enqueue(Slot slot, Operation operation) {
  auto& line = timeline(slot);
  std::erase_if(operation.waits, is_done);
  if (line.done == line.issued && operation.waits.empty() && !operation.device_work &&
      !operation.host_function && !operation.gate) {
    line.done = line.started = ++line.issued;
    return {slot, line.issued};
  }
  const bool noticeable = operation.host_can_notice;
  const bool polled = operation.host_polls;
  line.pending.push_back(std::move(operation));
  const Stamp stamp{slot, ++line.issued};
  if (line.pending.back().gate) line.last_gate = stamp.tick;
  if (line.last_gate > line.done && line.issued - line.done > queue_depth) {
    queue_space = {slot, line.issued - queue_depth};
  }
  if (!std::exchange(line.listed_busy, true)) scheduler().busy.push_back(slot);
  if (noticeable) nudge_later(stamp);
  if (polled) watch(stamp);
  return stamp;
}

bool is_done(Stamp stamp) { return stamp.tick == 0 || stamp.tick <= timeline(stamp.slot).done; }

bool is_known(Stamp stamp) { return stamp.tick == 0 || stamp.tick <= timeline(stamp.slot).known; }

void learn(Stamp stamp) {
  if (is_known(stamp)) return;
  auto& line = timeline(stamp.slot);
  // A fault elsewhere can drop the wait that stood between the host and this work.
  line.known = std::min(stamp.tick, line.done);
  recycle_if_finished(stamp.slot);
}

bool poll(Stamp stamp) {
  if (is_done(stamp)) return true;
  auto& state = scheduler();
  if (state.random_state && random_below(4) == 0) return false;
  const auto started_before = state.host_functions_started;
  // Only the query that starts a host function waits for it, so a held stream is quick to poll.
  if (!advance(stamp) && state.host_functions_started != started_before) {
    const auto deadline = steady_clock::now() + query_patience;
    while (sleep_on(state.progress, deadline) && !advance(stamp)) {
    }
    return false;
  }
  return state.random_state && is_done(stamp) && random_below(2) == 0;
}

void wait_until_done(std::span<const Stamp> stamps, int device) {
  const auto context = device_at(device).context_id;
  if (scheduler().random_state) {
    // Interleaves the streams, which `advance` alone would run one after the other.
    while (!std::ranges::all_of(stamps, is_done) && random_below(16) != 0 &&
           run_random_operation()) {
    }
  }
  while (!advance(stamps)) sleep_on(scheduler().progress);
  require_healthy(device);
  require(device_at(device).context_id == context, cudaErrorContextIsDestroyed);
}

void wait_for_queue_space() {
  const Stamp stamp = std::exchange(queue_space, {});
  if (!is_done(stamp)) wait_until_done({&stamp, 1}, device_of(stamp.slot));
}

void drop_work(int device) {
  auto& state = scheduler();
  for (Slot slot = 0; slot < state.timelines.size(); ++slot) {
    auto& line = timeline(slot);
    if (line.device != device) continue;
    for (auto& operation : std::exchange(line.pending, {})) {
      if (!operation.runs_after_error) continue;
      run_on_worker(
          [function = std::move(operation.host_function)] { function(cudaErrorIllegalAddress); });
    }
    line.done = line.started = line.issued;
    learn(Stamp{slot, line.issued});
  }
  state.progress.notify_all();
}

void seed_schedule(std::optional<std::uint64_t> seed) {
  auto& state = scheduler();
  state.random_state = seed;
  if (seed) state.eagerness = 1 + random_below(6);
  // What ran before must not change what a seed does.
  std::erase_if(state.busy, [](Slot slot) {
    auto& line = timeline(slot);
    line.listed_busy = !line.pending.empty();
    return !line.listed_busy;
  });
}

void stir() {
  const auto& state = scheduler();
  while (state.random_state && random_below(8) < state.eagerness && run_random_operation()) {
  }
}

}  // namespace gpubuf::sim::detail
