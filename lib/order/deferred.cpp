#include "order/deferred.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <gpubuf/drain.hpp>
#include <list>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>

#include "cuda/errors.hpp"
#include "order/active_stream.hpp"
#include "order/lull.hpp"

namespace gpubuf::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Events are polled, since a host function would hold up its stream and is dropped after a fault.
constexpr std::chrono::microseconds shortest_poll = 50us;
constexpr std::chrono::microseconds longest_poll = 2ms;
// CUDA reports the end of a graph from another thread, a little after the call that ended it.
constexpr auto graph_grace = 20ms;
constexpr auto hurry_limit = 50ms;

enum class Waiting { nothing, gpu, graph, capture };

struct Job {
  std::uint64_t serial;  // a job that a job defers inherits it, so that drain() waits for both
  Prerequisites prerequisites;
  std::function<void()> run;
  Waiting waiting = Waiting::gpu;
};

struct Remaining {
  bool any = false;
  bool gpu = false;
  bool needs_polling = false;
};

thread_local const Job* running_job = nullptr;
std::atomic<std::uint64_t> last_serial{0};
std::atomic<std::uint64_t> jobs_from_jobs{0};

Waiting await_fences(std::vector<FencePtr>& fences) {
  const auto graph_lives = [](const FencePtr& fence) {
    return fence->kind() == Fence::Kind::graph && !fence->reached();
  };
  if (std::ranges::any_of(fences, graph_lives)) return Waiting::graph;
  while (!fences.empty() && fences.back()->reached()) fences.pop_back();
  return fences.empty() ? Waiting::nothing : Waiting::gpu;
}

// False if the stream is still in a capture.
bool fence_late(const LateStream& late, std::vector<FencePtr>& fences) {
  if (!late.context->alive()) return true;
  try {
    const CallScope scope(*late.context);
    if (!late.stream) {
      late.context->barrier();
      return true;
    }
    FencePtr fence = late.stream->try_record();
    if (fence) fences.push_back(fence);
    return fence != nullptr;
  } catch (const CudaError& error) {
    if (!is_fatal(error.code())) throw;
    return true;
  }
}

template <std::predicate MayGoOn>
Waiting advance(Prerequisites& prerequisites, MayGoOn may_go_on) noexcept {
  while (true) {
    const Waiting waiting = await_fences(prerequisites.fences);
    if (waiting != Waiting::nothing) return waiting;
    const bool only_records = !prerequisites.late.empty() && prerequisites.late.back().stream;
    if (!only_records && !may_go_on()) return Waiting::gpu;
    if (prerequisites.late.empty()) return Waiting::nothing;
    bool fenced = false;
    retry_or_report([&] { fenced = fence_late(prerequisites.late.back(), prerequisites.fences); });
    if (!fenced) return Waiting::capture;
    prerequisites.late.pop_back();
  }
}

enum class Pass { background, hurried, drain };

class Queue {
public:
  explicit Queue(Lane lane) noexcept : lane_(lane) {}

  void add(Prerequisites&& prerequisites, std::function<void()> run) {
    std::list<Job> job(1);
    const std::lock_guard lock(mutex_);
    if (!started_ && running()) {
      std::thread([this] { serve(); }).detach();
      started_ = true;
    }
    job.front() = {running_job != nullptr ? running_job->serial : ++last_serial,
                   std::move(prerequisites), std::move(run)};
    incoming_.splice(incoming_.end(), job);
    if (running_job != nullptr) ++jobs_from_jobs;
    wake_locked();
  }

  void wake() {
    const std::lock_guard lock(mutex_);
    wake_locked();
  }

  void hurry() {
    std::unique_lock lock(mutex_);
    if (!started_ || running_job != nullptr) return;
    const std::uint64_t wanted = last_hurry_ = wake_locked();
    served_.wait_for(lock, hurry_limit, [&] { return last_wake_served_ >= wanted; });
  }

  // Runs every job that is ready, and tells what is left of those up to `serial`.
  Remaining pass(std::uint64_t serial, Pass kind) {
    const std::lock_guard lock(pass_mutex_);
    take_incoming();
    std::optional<bool> may_run;
    if (lane_ == Lane::prompt || kind != Pass::background) may_run = true;
    const auto may_go_on = [&] {
      if (!may_run) may_run = (lull_ ? *lull_ : lull_.emplace()).has_come();
      return *may_run;
    };
    for (auto job = jobs_.begin(); job != jobs_.end() && (running() || kind == Pass::drain);) {
      running_job = &*job;
      job->waiting = advance(job->prerequisites, may_go_on);
      if (job->waiting == Waiting::nothing) {
        retry_or_report(job->run);
        job->run = nullptr;
      }
      running_job = nullptr;
      job = job->waiting == Waiting::nothing ? jobs_.erase(job) : std::next(job);
    }
    if (may_run.value_or(true)) lull_.reset();
    take_incoming();
    Remaining remaining;
    for (const Job& job : jobs_) {
      if (job.serial > serial) continue;
      remaining.any = true;
      remaining.gpu |= job.waiting == Waiting::gpu;
      remaining.needs_polling |= job.waiting != Waiting::graph;
    }
    return remaining;
  }

private:
  std::uint64_t wake_locked() {
    woken_.notify_one();
    return ++last_wake_;
  }

  bool take_incoming() {
    const std::lock_guard lock(mutex_);
    const bool any = !incoming_.empty();
    jobs_.splice(jobs_.end(), incoming_);
    return any;
  }

  void serve() {
    std::unique_lock lock(mutex_);
    for (auto pause = shortest_poll;;) {
      const std::uint64_t wake = last_wake_;
      const Pass kind = last_hurry_ > last_wake_served_ ? Pass::hurried : Pass::background;
      lock.unlock();
      Remaining remaining;
      {
        const BackgroundWork busy;
        if (!running()) return;
        remaining = pass(UINT64_MAX, kind);
      }
      lock.lock();
      last_wake_served_ = wake;
      served_.notify_all();
      const auto is_woken = [&] { return last_wake_ != wake; };
      if (remaining.needs_polling) {
        woken_.wait_for(lock, pause, is_woken);
      } else {
        woken_.wait(lock, is_woken);
      }
      pause = is_woken() ? shortest_poll : std::min(2 * pause, longest_poll);
    }
  }

  const Lane lane_;

  std::mutex pass_mutex_;  // guards the next two; only this thread and drain() take it
  std::list<Job> jobs_;
  std::optional<Lull> lull_;

  std::mutex mutex_;  // a leaf; guards the rest
  std::condition_variable woken_;
  std::condition_variable served_;
  std::list<Job> incoming_;

  std::uint64_t last_wake_ = 0;
  std::uint64_t last_hurry_ = 0;
  std::uint64_t last_wake_served_ = 0;
  bool started_ = false;
};

struct Lanes {
  Queue prompt{Lane::prompt};
  Queue blocking{Lane::blocking};
};

void drain_lanes() {
  auto& lanes = immortal<Lanes>();
  const std::uint64_t serial = last_serial.load();
  const auto graph_deadline = Clock::now() + graph_grace;
  for (auto pause = shortest_poll;; pause = std::min(2 * pause, longest_poll)) {
    const std::uint64_t spawned = jobs_from_jobs.load();
    bool waits = false;
    for (Queue* const queue : {&lanes.prompt, &lanes.blocking}) {
      const Remaining remaining = queue->pass(serial, Pass::drain);
      waits |= remaining.gpu || (remaining.any && Clock::now() < graph_deadline);
    }
    if (!waits && jobs_from_jobs.load() == spawned) return;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

void defer(Prerequisites&& prerequisites, std::function<void()> job, Lane lane) {
  const auto needs_barrier = [](const LateStream& late) { return !late.stream; };
  const bool blocks =
      lane == Lane::blocking || std::ranges::any_of(prerequisites.late, needs_barrier);
  auto& lanes = immortal<Lanes>();
  (blocks ? lanes.blocking : lanes.prompt).add(std::move(prerequisites), std::move(job));
}

void wake_deferred() noexcept {
  retry_or_report([] {
    immortal<Lanes>().prompt.wake();
    immortal<Lanes>().blocking.wake();
  });
}

void hurry_deferred() noexcept {
  retry_or_report([] {
    immortal<Lanes>().prompt.hurry();
    immortal<Lanes>().blocking.hurry();
  });
}

}  // namespace gpubuf::detail

void gpubuf::drain() {
  if (detail::forked()) return;
  if (detail::running_job != nullptr) {
    throw std::invalid_argument(
        "gpubuf: drain() was called inside a deferred release, and would wait for itself");
  }
  detail::drain_lanes();
}
