// Jobs that run on the library's threads once the GPU is done with something.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>

#include "order/deferred_queue.hpp"

namespace gpubuf::detail {

/// `job` runs and is destroyed outside every lock, and not once exit has begun, except by drain().
/// Makes no CUDA call. If this throws, `prerequisites` is unchanged.
void defer(Prerequisites&& prerequisites, std::function<void()> job,
           JobKind kind = JobKind::prompt);

/// Makes a job that hands `job` to a thread kept for users' code, such as a deleter. That may
/// block, and no free of ours may wait behind it. Exit waits for such a job, within `exit_grace`.
[[nodiscard]] std::function<void()> as_users_code(std::function<void()> job);

/// CUDA can report the end of a graph from another thread, a little after the call that ended it.
inline constexpr std::chrono::milliseconds graph_grace{20};

/// Signals a graph's fence, and lets the jobs behind it go on. Makes no CUDA call.
void signal_graph_gone(Fence& graph) noexcept;

/// Gives the jobs that are ready a moment to run, for a caller that is short of memory. True if
/// others will be ready once the GPU gets there.
bool hurry_deferred() noexcept;
/// The same for one kind.
bool hurry_deferred(JobKind kind) noexcept;

/// Counts the bytes of deferred frees that wait for nothing but the GPU.
class DeferredBytes {
public:
  /// They are counted until the last copy of the result is gone, so let the job capture it.
  [[nodiscard]] std::shared_ptr<void> add(std::size_t bytes);
  /// How many there are, once the jobs that are ready have had a moment; 0 if the rest are stuck.
  [[nodiscard]] std::size_t hurry() const noexcept;

private:
  // Shared, since a job can outlive the pool that it frees into.
  std::shared_ptr<std::atomic<std::size_t>> bytes_ = std::make_shared<std::atomic<std::size_t>>();
};

/// The one way to give memory back once the GPU is done with it: `job` frees `bytes`. Meanwhile
/// `account` counts them for those who are short of memory, unless a graph is in the way.
///
/// A barrier holds up other threads. So a job that needs one is *quiet*: it wakes no thread until
/// more waits in this way than in a full quarantine, and else runs at a drain or a shortage.
void retire(Prerequisites&& prerequisites, std::size_t bytes, DeferredBytes& account,
            std::function<void()> job, JobKind kind = JobKind::prompt);

/// A blocking job with nothing to wait for, which is quiet unless `is_due`.
void defer_cache_job(bool is_due, std::function<void()> job);

}  // namespace gpubuf::detail
