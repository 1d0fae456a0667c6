#include "base/workers.hpp"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "base/mutex.hpp"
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
  void add(WorkerOffer& offer, unsigned cpus) {
    {
      const std::lock_guard lock(lock_);
      offer.next_ = std::exchange(offers_, &offer);
      ++callers_;
      cpus_.store(cpus, std::memory_order_relaxed);
    }
    ++offers_made_;
    if (awake_.load() >= offer.wanted_) return;
    const std::lock_guard lock(sleep_mutex_);
    wake_sleepers(offer.wanted_);
    try {
      for (; workers_ < offer.wanted_; ++workers_, ++awake_)
        std::thread([this] { work(); }).detach();
    } catch (const std::exception&) {  // fewer helpers only make the job slower
    }
  }

  void remove(WorkerOffer& offer) noexcept {
    const std::lock_guard lock(lock_);
    WorkerOffer** link = &offers_;
    while (*link != &offer) link = &(*link)->next_;
    *link = offer.next_;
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
    for (WorkerOffer* offer = crowded(1) ? nullptr : offers_; offer; offer = offer->next_) {
      if (offer->inside_ >= offer->wanted_ || offer->job_.all_taken()) continue;
      if (best == nullptr || offer->inside_ < best->inside_) best = offer;
    }
    if (best != nullptr) {
      ++best->inside_;
      ++helping_;
    }
    return best;
  }

  void help(WorkerOffer& offer, CpuMask& own_cpus) noexcept {
    if (own_cpus != offer.cpus_) {
      own_cpus = offer.cpus_;
      own_cpus.apply_to_this_thread();
    }
    constexpr unsigned spins_per_yield = 256;
    for (unsigned idle = 0; !offer.job_.all_taken() && !offer.closed_.load() && !crowded(0);) {
      if (offer.job_.step()) continue;
      cpu_relax();
      if (++idle % spins_per_yield == 0) std::this_thread::yield();
    }
    --helping_;
    --offer.inside_;  // the last touch: the caller may return now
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

  SpinLock<LockRank::worker_jobs> lock_;  // guards the list, and joining
  WorkerOffer* offers_ = nullptr;
  alignas(64) std::atomic<unsigned> callers_{0};
  std::atomic<unsigned> helping_{0};
  std::atomic<unsigned> cpus_{0};
  alignas(64) std::atomic<unsigned> offers_made_{0};

  alignas(64) Mutex<LockRank::worker_sleep> sleep_mutex_;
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

WorkerOffer::WorkerOffer(ParallelJob& job, unsigned helpers) : job_(job), wanted_(0) {
  if (helpers == 0) return;
  cpus_ = CpuMask::of_this_thread();
  const unsigned cpus = cpus_.usable_cpus();
  wanted_ = std::min(helpers, helpers_for(cpus));
  if (wanted_ != 0) immortal<WorkerPool>().add(*this, cpus);
}

WorkerOffer::~WorkerOffer() {
  if (wanted_ == 0) return;
  closed_.store(true);
  immortal<WorkerPool>().remove(*this);
  for (unsigned spins = 1; inside_.load() != 0; ++spins) {
    cpu_relax();
    if (spins % 256 == 0) std::this_thread::yield();
  }
}

unsigned most_helpers() noexcept { return helpers_for(CpuMask::of_this_thread().usable_cpus()); }

void limit_job_threads(unsigned threads) noexcept { thread_limit.store(threads); }

}  // namespace gpubuf::detail
