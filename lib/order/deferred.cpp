#include "order/deferred.hpp"

#include <gpubuf/drain.hpp>

#include "order/budget.hpp"
#include "order/quarantine.hpp"

namespace gpubuf::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds shortest_pause = 50us;
constexpr std::chrono::microseconds longest_pause = 2ms;

// What a quiet job counts as at least, so that no more than a thousand wait.
constexpr std::size_t least_quiet_bytes = 256 * kib;

std::atomic<std::uint64_t> last_serial{0};
std::atomic<std::uint64_t> jobs_from_jobs{0};

using Arrival = DeferredQueue::Arrival;

struct Queues {
  DeferredQueue prompt{JobKind::prompt};
  DeferredQueue blocking{JobKind::blocking};
  DeferredQueue users{JobKind::prompt};  // what the other two hand over, with nothing to wait for
};

DeferredQueue& queue_of(JobKind kind) noexcept {
  return kind == JobKind::prompt ? immortal<Queues>().prompt : immortal<Queues>().blocking;
}

void drain_queues() {
  const std::uint64_t serial = last_serial.load();
  const auto graph_deadline = Clock::now() + graph_grace;
  for (auto pause = shortest_pause;; pause = std::min(2 * pause, longest_pause)) {
    const std::uint64_t spawned = jobs_from_jobs.load();
    bool waits = false;
    auto& [prompt, blocking, users] = immortal<Queues>();
    for (DeferredQueue* const queue : {&prompt, &blocking, &users}) {
      const DeferredQueue::Remaining left = queue->drain(serial);
      waits |= left.waits_for_gpu || (left.any && Clock::now() < graph_deadline);
    }
    if (!waits && jobs_from_jobs.load() == spawned) return;
    std::this_thread::sleep_for(pause);
  }
}

void add_job(DeferredQueue& queue, Prerequisites&& prerequisites, std::function<void()> job,
             Arrival arrival) {
  // A job that a job defers inherits its serial, so that drain() waits for both.
  const std::uint64_t running = DeferredQueue::running_serial();
  const std::uint64_t parent = running != UINT64_MAX ? running : 0;
  queue.add(std::move(prerequisites), std::move(job), parent != 0 ? parent : ++last_serial,
            arrival);
  if (parent != 0) ++jobs_from_jobs;
}

/// Counts the jobs of users' code that have come and gone.
struct UsersJob : Immovable {
  static inline constinit std::atomic<std::uint64_t> made{0};
  static inline constinit std::atomic<std::uint64_t> ended{0};

  explicit UsersJob(std::function<void()> job) noexcept : run(std::move(job)) { ++made; }
  ~UsersJob() { ++ended; }

  std::function<void()> run;
};

// Goes on for as long as such jobs keep ending, but other threads cannot keep it going.
void finish_users_jobs() noexcept {
  const std::uint64_t made = UsersJob::made.load();
  auto last_end = Clock::now();
  for (std::uint64_t ended = UsersJob::ended.load(); ended < made;) {
    const bool is_coming = hurry_deferred() || Clock::now() < last_end + graph_grace;
    if (const std::uint64_t now = UsersJob::ended.load(); std::exchange(ended, now) != now) {
      last_end = Clock::now();
    } else if (!is_coming || Clock::now() > last_end + exit_grace) {
      return;
    }
    std::this_thread::sleep_for(shortest_pause);
  }
}

}  // namespace

void defer(Prerequisites&& prerequisites, std::function<void()> job, JobKind kind) {
  if (!prerequisites.barriers.empty()) kind = JobKind::blocking;
  add_job(queue_of(kind), std::move(prerequisites), std::move(job), Arrival::waking);
}

void defer_cache_job(bool is_due, std::function<void()> job) {
  add_job(queue_of(JobKind::blocking), {}, std::move(job),
          is_due ? Arrival::waking : Arrival::quiet);
}

std::function<void()> as_users_code(std::function<void()> job) {
  set_exit_step(ExitStep::users_code, finish_users_jobs);
  return [shared = std::make_shared<UsersJob>(std::move(job))] {
    const auto run = [shared] {
      shared->run();
      shared->run = nullptr;  // here, whichever thread is the last to let go of `shared`
    };
    add_job(immortal<Queues>().users, {}, run, Arrival::waking);
  };
}

void retire(Prerequisites&& prerequisites, std::size_t bytes, DeferredBytes& account,
            std::function<void()> job, JobKind kind) {
  if (prerequisites.waits_for_graph()) return defer(std::move(prerequisites), std::move(job), kind);
  auto counted_job = [counted = account.add(bytes), job = std::move(job)] { job(); };
  if (prerequisites.barriers.empty())
    return defer(std::move(prerequisites), std::move(counted_job), kind);

  static constinit std::atomic<std::size_t> quiet_bytes{0};
  const std::size_t weight = std::max(bytes, least_quiet_bytes);
  const bool piles_up = (quiet_bytes += weight) > Quarantine::most_bytes;
  const std::shared_ptr<void> waiting(&quiet_bytes, [weight](void*) { quiet_bytes -= weight; });
  add_job(
      queue_of(JobKind::blocking), std::move(prerequisites),
      [waiting, job = std::move(counted_job)] { job(); },
      piles_up ? Arrival::waking : Arrival::quiet);
}

void signal_graph_gone(Fence& graph) noexcept {
  graph.signal();
  if (forked()) return;
  for (const JobKind kind : {JobKind::prompt, JobKind::blocking})
    queue_of(kind).graph_is_gone(graph);
}

bool hurry_deferred(JobKind kind) noexcept { return queue_of(kind).hurry(); }

bool hurry_deferred() noexcept {
  auto& [prompt, blocking, users] = immortal<Queues>();
  bool is_coming = false;
  // Users' code comes last, since both others hand it over.
  for (DeferredQueue* const queue : {&prompt, &blocking, &users}) is_coming |= queue->hurry();
  return is_coming;
}

std::shared_ptr<void> DeferredBytes::add(std::size_t bytes) {
  *bytes_ += bytes;
  return {bytes_.get(), [total = bytes_, bytes](void*) {
            *total -= bytes;
            Budget::wake_waiters();
          }};
}

std::size_t DeferredBytes::hurry() const noexcept {
  // Blocking jobs may be quiet ones, which would stall other threads for nothing.
  for (const JobKind kind : {JobKind::prompt, JobKind::blocking}) {
    if (bytes_->load() != 0 && hurry_deferred(kind)) return bytes_->load();
  }
  return 0;
}

}  // namespace gpubuf::detail

void gpubuf::drain() {
  using namespace detail;
  if (forked()) return;
  refuse_if(DeferredQueue::running_serial() != 0,
            "drain() was called inside a deferred release, and would wait for itself");
  // Asking also finds the devices that have been reset, whose graphs hold nothing any more.
  for (Context* const context :
       last_serial.load() != 0 ? Context::all_living() : std::vector<Context*>())
    if (context->in_callback()) throw_cuda(cudaErrorNotPermitted, "drain", 0);
  drain_queues();
}
