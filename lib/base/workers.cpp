#include "base/workers.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "base/process.hpp"
#include "base/spin_lock.hpp"
#include "base/system.hpp"

namespace gpubuf::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// More threads than this only compete for memory bandwidth.
constexpr unsigned most_threads = 16;
// Waking a sleeper takes about as long as a 2 MiB copy, so workers stay up between close calls.
constexpr auto linger = 200us;

std::atomic<unsigned> thread_limit{0};

unsigned helpers_for(unsigned cpus) noexcept {
  const unsigned limit = thread_limit.load(std::memory_order_relaxed);
  return running() ? std::min(cpus, limit != 0 ? limit : most_threads) - 1 : 0;
}

}  // namespace

class WorkerPool {
public:
  void add(WorkerOffer& scope, unsigned cpus) {
    {
      const std::lock_guard lock(lock_);
      scope.next_ = std::exchange(scopes_, &scope);
      ++callers_;
      cpus_.store(cpus, std::memory_order_relaxed);
    }
    ++offers_;
    if (awake_.load() >= scope.wanted_) return;
    const std::lock_guard lock(sleep_mutex_);
    wake_sleepers(scope.wanted_);
    try {
      for (; workers_ < scope.wanted_; ++workers_, ++awake_)
        std::thread([this] { work(); }).detach();
    } catch (const std::exception&) {  // fewer helpers only make the job slower
    }
  }

  void remove(WorkerOffer& scope) noexcept {
    const std::lock_guard lock(lock_);
    WorkerOffer** link = &scopes_;
    while (*link != &scope) link = &(*link)->next_;
    *link = scope.next_;
    --callers_;
  }

private:
  // Were they to wake each other, a copy of a few MiB would be over by then. Waking all is one
  // system call, but on few cores the spare ones push the helpers onto the caller's.
  void wake_sleepers(unsigned wanted) noexcept {
    const unsigned awake = awake_.load();
    const unsigned missing = wanted - std::min(wanted, awake);
    if (2 * missing > workers_ - awake) return wake_.notify_all();
    for (unsigned i = 0; i < missing; ++i) wake_.notify_one();
  }

  [[nodiscard]] bool crowded(unsigned extra) const noexcept {
    return callers_.load(std::memory_order_relaxed) + helping_.load(std::memory_order_relaxed) +
               extra >
           cpus_.load(std::memory_order_relaxed);
  }

  // The job with the fewest helpers, if one wants more and there is a CPU to spare.
  WorkerOffer* join() noexcept {
    const std::lock_guard lock(lock_);
    WorkerOffer* best = nullptr;
    for (WorkerOffer* scope = crowded(1) ? nullptr : scopes_; scope; scope = scope->next_) {
      if (scope->inside_ >= scope->wanted_ || scope->job_.all_taken()) continue;
      if (best == nullptr || scope->inside_ < best->inside_) best = scope;
    }
    if (best != nullptr) {
      ++best->inside_;
      ++helping_;
    }
    return best;
  }

  void help(WorkerOffer& scope, cpu_set_t& own_cpus) noexcept {
    if (!CPU_EQUAL(&own_cpus, &scope.cpus_)) {
      own_cpus = scope.cpus_;
      sched_setaffinity(0, sizeof(own_cpus), &own_cpus);
    }
    constexpr unsigned spins_per_yield = 256;
    for (unsigned idle = 0; !scope.job_.all_taken() && !scope.closed_.load() && !crowded(0);) {
      if (scope.job_.step()) continue;
      cpu_relax();
      if (++idle % spins_per_yield == 0) std::this_thread::yield();
    }
    --helping_;
    --scope.inside_;  // the last touch: the caller may return now
  }

  void work() noexcept {
    cpu_set_t own_cpus;
    CPU_ZERO(&own_cpus);
    for (auto busy_until = Clock::now() + linger;;) {
      const unsigned seen = offers_.load();
      if (WorkerOffer* const scope = join()) {
        help(*scope, own_cpus);
        busy_until = Clock::now() + linger;
        continue;
      }
      while (offers_.load() == seen && Clock::now() < busy_until) cpu_relax();
      if (offers_.load() != seen) continue;
      std::unique_lock lock(sleep_mutex_);
      --awake_;
      if (offers_.load() == seen) wake_.wait(lock);
      ++awake_;
    }
  }

  SpinLock lock_;  // guards the list, and joining
  WorkerOffer* scopes_ = nullptr;
  alignas(64) std::atomic<unsigned> callers_{0};
  std::atomic<unsigned> helping_{0};
  std::atomic<unsigned> cpus_{0};
  alignas(64) std::atomic<unsigned> offers_{0};

  alignas(64) std::mutex sleep_mutex_;
  std::condition_variable wake_;
  unsigned workers_ = 0;
  std::atomic<unsigned> awake_{0};
};

namespace {

// Made in place, so that asking for help cannot throw, and never destroyed.
union PoolStorage {
  PoolStorage() : workers() {}
  ~PoolStorage() {}
  WorkerPool workers;
};

WorkerPool& worker_pool() noexcept {
  static PoolStorage storage;
  return storage.workers;
}

}  // namespace

bool ParallelJob::step() noexcept {
  std::size_t piece = next_.load(std::memory_order_relaxed);
  do {
    if (piece >= pieces_ || piece >= open_.load(std::memory_order_acquire)) return false;
  } while (!next_.compare_exchange_weak(piece, piece + 1, std::memory_order_relaxed));
  run(piece);
  return true;
}

WorkerOffer::WorkerOffer(ParallelJob& job, unsigned helpers) : job_(job), wanted_(0), cpus_() {
  if (helpers == 0) return;
  sched_getaffinity(0, sizeof(cpus_), &cpus_);
  const unsigned cpus = usable_cpus(cpus_);
  wanted_ = std::min(helpers, helpers_for(cpus));
  if (wanted_ != 0) worker_pool().add(*this, cpus);
}

WorkerOffer::~WorkerOffer() {
  if (wanted_ == 0) return;
  closed_.store(true);
  worker_pool().remove(*this);
  for (unsigned spins = 1; inside_.load() != 0; ++spins) {
    cpu_relax();
    if (spins % 256 == 0) std::this_thread::yield();
  }
}

unsigned most_helpers() noexcept {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof(cpus), &cpus);
  return helpers_for(usable_cpus(cpus));
}

void limit_job_threads(unsigned threads) noexcept { thread_limit.store(threads); }

}  // namespace gpubuf::detail
