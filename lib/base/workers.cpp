#include "base/workers.hpp"

#include <sys/resource.h>

#include <mutex>
#include <thread>
#include <utility>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "base/spin.hpp"
#include "base/thread.hpp"

namespace gpubuf::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// More threads than this only compete for memory bandwidth.
constexpr unsigned most_threads = 16;
// Waking a sleeper takes about as long as a 2 MiB copy, so workers stay up between close calls.
constexpr auto linger = 200us;

// Below Linux's shortest time slice, and far above what a piece of a job takes.
constexpr auto shortest_stall = 500us;
// Stalls may take one part in this many of the time.
constexpr int stall_share = 32;
// What a quiet time saves up, so that a stray stall of a few milliseconds changes nothing.
constexpr auto stall_credit = 200ms;
constexpr auto longest_rest = 1s;

std::atomic<unsigned> thread_limit{0};
std::atomic<Clock::time_point> rest_until{};
std::atomic<Clock::time_point> last_stall_end{};

// Stalls that overlap count once; a race only miscounts one. A page fault is slow too, but it would
// be no faster on the caller's thread.
void note_delay(Clock::time_point start, Clock::time_point end) noexcept {
  static thread_local long switches = 0;
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  start = std::max(start, last_stall_end.load());
  if (std::exchange(switches, usage.ru_nivcsw) == usage.ru_nivcsw || end <= start) return;
  last_stall_end.store(end);
  const auto until = std::max(rest_until.load(), end - stall_credit) + stall_share * (end - start);
  rest_until.store(std::min(until, end + longest_rest));
}

unsigned helpers_for(unsigned cpus) noexcept {
  const unsigned limit = thread_limit.load(std::memory_order_relaxed);
  return running() ? std::min(cpus, limit != 0 ? limit : most_threads) - 1 : 0;
}

}  // namespace

/// There is one for each priority, so that no caller waits for a thread that runs less than itself.
class WorkerPool {
public:
  void add(WorkerOffer& offer, unsigned cpus) {
    {
      const std::lock_guard lock(lock_);
      offer.next_ = std::exchange(offers_, &offer);
      callers_ += offer.has_caller_ ? 1 : 0;
      cpus_.store(cpus, std::memory_order_relaxed);
    }
    call(offer.wanted_);
  }

  /// Makes workers look at the offers again, and sees to it that `wanted` are awake for that.
  void call(unsigned wanted) noexcept {
    ++offers_made_;
    if (awake_.load() >= wanted) return;
    const std::lock_guard lock(sleep_mutex_);
    wake_sleepers(wanted);
    for (; workers_ < wanted + on_disk_.load(); ++workers_, ++awake_) {
      std::jthread thread = start_thread([this] { work(); });
      if (!thread.joinable()) return;  // fewer helpers only make the job slower
      thread.detach();
    }
  }

  void remove(WorkerOffer& offer) noexcept {
    const std::lock_guard lock(lock_);
    WorkerOffer** link = &offers_;
    while (*link != &offer) link = &(*link)->next_;
    *link = offer.next_;
    callers_ -= offer.has_caller_ ? 1 : 0;
  }

private:
  // Were they to wake each other, a copy of a few MiB would be over by then. Waking all is one
  // system call, but on few cores the spare ones push the helpers onto the caller's.
  void wake_sleepers(unsigned wanted) noexcept {
    const unsigned awake = awake_.load();
    const unsigned missing = wanted - std::min(wanted, awake);
    if (2 * missing + awake + on_disk_.load() > workers_) return wake_.notify_all();
    for (unsigned i = 0; i < missing; ++i) wake_.notify_one();
  }

  [[nodiscard]] bool crowded(unsigned extra) const noexcept {
    return callers_.load(std::memory_order_relaxed) + helping_.load(std::memory_order_relaxed) +
               extra >
           cpus_.load(std::memory_order_relaxed);
  }

  [[nodiscard]] bool can_use_another(const WorkerOffer& offer) const noexcept {
    if (offer.inside_ >= offer.wanted_) return false;
    if (offer.pace_ == Pace::waiting ? on_disk_ >= most_threads : crowded(1)) return false;
    return offer.pace_ == Pace::steady ? !offer.job_.all_taken() : offer.job_.has_open_piece();
  }

  // The job with the fewest helpers, if one wants more and there is a CPU to spare.
  WorkerOffer* join() noexcept {
    const std::lock_guard lock(lock_);
    WorkerOffer* best = nullptr;
    for (WorkerOffer* offer = offers_; offer != nullptr; offer = offer->next_) {
      if (!can_use_another(*offer)) continue;
      if (best == nullptr || offer->inside_ < best->inside_) best = offer;
    }
    if (best == nullptr) return nullptr;
    ++best->inside_;
    if (best->pace_ == Pace::waiting) {
      ++on_disk_;
      --awake_;
    } else {
      ++helping_;
    }
    return best;
  }

  void help(WorkerOffer& offer, CpuMask& own_cpus) noexcept {
    if (own_cpus != offer.cpus_) {
      own_cpus = offer.cpus_;
      own_cpus.apply_to_this_thread();
    }
    offer.pace_ == Pace::steady ? stay_with(offer) : visit(offer);
    if (offer.pace_ == Pace::waiting) {
      ++awake_;
      --on_disk_;
    } else {
      --helping_;
    }
    --offer.inside_;  // the last touch: the caller may return now
  }

  void stay_with(WorkerOffer& offer) noexcept {
    constexpr unsigned spins_per_yield = 256;
    // Beside other callers' jobs, it is mostly the library's own threads that take a CPU, and each
    // job is still far faster with workers: that is no stall.
    bool was_always_alone = true;
    auto now = Clock::now();
    for (unsigned idle = 0; !offer.job_.all_taken() && !offer.closed_.load() && !crowded(0);) {
      if (!offer.job_.step())
        ++idle % spins_per_yield == 0 ? std::this_thread::yield() : cpu_relax();
      was_always_alone &= callers_.load(std::memory_order_relaxed) <= 1;
      const auto before = std::exchange(now, Clock::now());
      if (now - before >= shortest_stall && was_always_alone) note_delay(before, now);
    }
  }

  // Any call ends a visit, so that the workers spread over the jobs anew.
  void visit(WorkerOffer& offer) noexcept {
    const unsigned seen = offers_made_.load();
    while (!offer.closed_.load() && offer.job_.step() && offers_made_.load() == seen) {
    }
  }

  void work() noexcept {
    CpuMask own_cpus;
    for (auto busy_until = Clock::now() + linger;;) {
      const unsigned seen = offers_made_.load();
      if (WorkerOffer* const offer = join()) {
        help(*offer, own_cpus);
        busy_until = Clock::now() + linger;
        continue;
      }
      while (offers_made_.load() == seen && Clock::now() < busy_until) cpu_relax();
      if (offers_made_.load() != seen) continue;
      const std::lock_guard lock(sleep_mutex_);
      --awake_;
      if (offers_made_.load() == seen) wake_.wait(sleep_mutex_);
      ++awake_;
    }
  }

  SpinLock<LockRank::innermost_spin> lock_;  // guards the list, and joining
  WorkerOffer* offers_ = nullptr;
  alignas(64) std::atomic<unsigned> callers_{0};
  std::atomic<unsigned> helping_{0};
  std::atomic<unsigned> on_disk_{0};  // count as neither helping nor awake
  std::atomic<unsigned> cpus_{0};
  alignas(64) std::atomic<unsigned> offers_made_{0};

  alignas(64) Mutex<LockRank::driver> sleep_mutex_;
  Condition wake_;
  unsigned workers_ = 0;
  std::atomic<unsigned> awake_{0};
};

bool ParallelJob::step() noexcept {
  std::size_t piece = next_.load(std::memory_order_relaxed);
  do {
    if (piece >= pieces_ || piece >= open_.load(std::memory_order_acquire)) return false;
  } while (!next_.compare_exchange_weak(piece, piece + 1, std::memory_order_relaxed));
  run(piece);
  return true;
}

WorkerOffer::WorkerOffer(ParallelJob& job, unsigned helpers, Pace pace)
    : job_(job), pace_(pace), has_caller_(true) {
  if (helpers == 0) return;
  cpus_ = CpuMask::of_this_thread();
  post(helpers);
}

WorkerOffer::WorkerOffer(ParallelJob& job, unsigned helpers, Pace pace, const CpuMask& cpus)
    : job_(job), pace_(pace), has_caller_(false), cpus_(cpus) {
  post(helpers);
}

void WorkerOffer::post(unsigned helpers) {
  const unsigned cpus = cpus_.usable_cpus();
  wanted_ = std::min(helpers, helpers_for(pace_ == Pace::waiting ? most_threads + 1 : cpus));
  if (wanted_ == 0) return;
  pool_ = &immortal<std::array<WorkerPool, priority_count>>()[this_thread_priority()];
  pool_->add(*this, cpus);
}

void WorkerOffer::call_back() noexcept {
  if (pace_ == Pace::steady || helping() >= wanted_ || !job_.has_open_piece()) return;
  pool_->call(pace_ == Pace::waiting ? wanted_ - helping() : wanted_);
}

bool WorkerOffer::is_short_of(unsigned enough, std::chrono::microseconds patience) noexcept {
  if (wanted_ < enough) return true;
  if (helping() >= enough || !job_.has_open_piece()) {
    short_since_.reset();
    return false;
  }
  const auto now = Clock::now();
  if (!short_since_) short_since_ = now;
  return now - *short_since_ >= patience;
}

WorkerOffer::~WorkerOffer() {
  if (wanted_ == 0) return;
  closed_.store(true);
  pool_->remove(*this);
  for (Backoff backoff; inside_.load() != 0;) backoff.pause();
}

unsigned most_helpers() noexcept { return helpers_for(CpuMask::of_this_thread().usable_cpus()); }

void limit_job_threads(unsigned threads) noexcept {
  thread_limit.store(threads);
  rest_until.store({});
}

bool workers_keep_stalling() noexcept { return Clock::now() < rest_until.load(); }

}  // namespace gpubuf::detail
