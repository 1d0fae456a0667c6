// Jobs that wait for the GPU, and the thread that runs them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/mutex.hpp"
#include "base/thread.hpp"
#include "order/fence.hpp"
#include "order/stream_state.hpp"
#include "order/wait_list.hpp"

namespace gpubuf::detail {

struct Prerequisites {
  std::vector<FencePtr> fences;
  /// The devices of streams that could not be given an event, because of a capture or a CUDA
  /// callback. A barrier on each stands in, once `fences` are reached.
  std::vector<Context*> barriers;
  /// A stream that only the library still has. Its capture must have ended.
  StreamRef capturing{};

  /// Such a wait can last as long as the program likes.
  [[nodiscard]] bool waits_for_graph() const noexcept {
    return std::ranges::any_of(fences, [](const FencePtr& fence) {
      return fence->kind() == Fence::Kind::graph && !fence->known_reached();
    });
  }
  /// Then polling is all that it takes.
  [[nodiscard]] bool only_events() const noexcept { return barriers.empty() && !waits_for_graph(); }
};

/// Each has a queue, so that a job which waits for the whole device holds up no ordinary one.
enum class JobKind : bool { prompt, blocking };

/// One thread at a time runs jobs: the queue's own, or one that drains it. It holds no lock
/// meanwhile. Never destroyed, since its thread is not joined.
class DeferredQueue {
public:
  /// What is left of some jobs.
  struct Remaining {
    bool any = false;
    bool waits_for_gpu = false;  // rather than for the end of a graph or a capture
  };

  /// Whether a new job wakes the queue's thread, or starts it.
  enum class Arrival : bool { waking, quiet };

  explicit DeferredQueue(JobKind kind) noexcept : kind_(kind) {}

  /// Makes no CUDA call. If this throws, `prerequisites` is unchanged. If no thread can be started,
  /// the job waits for a later call to start one, or for drain or hurry.
  void add(Prerequisites&& prerequisites, std::function<void()> run, std::uint64_t serial,
           Arrival arrival = Arrival::waking);

  /// Call after signalling a graph's fence, which is never polled. Makes no CUDA call.
  void graph_is_gone(const Fence& graph) noexcept;

  /// Runs every job that is ready, on this thread, and tells of the others up to `serial`.
  [[nodiscard]] Remaining drain(std::uint64_t serial) noexcept;

  /// Gives the jobs that are ready a moment to run. True if some wait for the GPU, or still run.
  bool hurry() noexcept;

  /// The serial of the job that this thread is running, of any queue; 0 if there is none.
  static std::uint64_t running_serial() noexcept;

  /// From now on, what the running job defers is a job in its own right, not a part of that one.
  static void detach_running_job() noexcept;

private:
  struct Job {
    std::uint64_t serial = 0;
    std::vector<Context*> barriers;
    StreamRef capturing;
    std::function<void()> run;
  };
  using List = WaitList<Job>;
  using Jobs = List::Entries;
  using Node = List::Node;

  enum class Pass { background, urgent };

  // These two need mutex_.
  void start() noexcept;
  std::uint64_t wake();

  void serve(unsigned serial);

  /// False if nothing is left that needs polling.
  bool run_pass(Pass pass, std::uint64_t serial = 0, Remaining* remaining = nullptr) noexcept;

  // These are for the thread that has the turn.
  [[nodiscard]] Jobs take_incoming() noexcept;
  /// Runs the job, or files it under what it waits for next.
  void advance(Node node) noexcept;
  [[nodiscard]] Jobs pass_barriers() noexcept;
  static void run(Node node) noexcept;
  [[nodiscard]] Remaining remaining_up_to(std::uint64_t serial) const noexcept;  // needs mutex_ too

  const JobKind kind_;

  // Owned by the thread that has the turn.
  List on_gpu_;
  Jobs behind_capture_;
  Jobs awaiting_barrier_;
  std::uint64_t losses_seen_ = 0;

  Mutex<LockRank::deferred_queue> mutex_;  // guards the rest
  Condition woken_;
  Condition pass_ended_;
  Jobs incoming_;
  Jobs behind_graph_;  // by the address of its fence
  bool turn_taken_ = false;
  ServiceThread thread_;
  bool gpu_is_awaited_ = false;  // as of the last pass
  std::uint64_t last_wake_ = 0;
  std::uint64_t last_hurry_ = 0;
  std::uint64_t last_wake_served_ = 0;
};

}  // namespace gpubuf::detail
