#include "order/deferred_queue.hpp"

#include <bitset>

namespace gpubuf::detail {
namespace {

using namespace std::chrono_literals;

// Events are polled, since a host function would hold up its stream and is dropped after a fault.
constexpr std::chrono::microseconds shortest_poll = 50us;
constexpr std::chrono::microseconds longest_poll = 2ms;
// Bounds what a background pass costs, however many streams the jobs wait for.
constexpr std::size_t streams_per_pass = 16;
constexpr auto hurry_limit = 50ms;

thread_local std::uint64_t serial_of_running_job = 0;

// Asking does no harm to a capture. If CUDA keeps failing to say, the job will report that.
[[nodiscard]] bool is_in_capture(const StreamRef& stream) noexcept {
  bool is_capturing = false;
  clean_up([&] {
    is_capturing =
        stream && stream->context().alive() && stream->capture_status() != CaptureStatus::none;
  });
  return is_capturing;
}

// A device that keeps failing to be waited for runs nothing more for this process. Only a lack of
// memory says nothing about it.
[[nodiscard]] bool pass_barrier(Context& context) noexcept {
  bool lacks_memory = false;
  const bool passed = retry_or_report([&] {
    lacks_memory = true;
    try {
      unless_faulted([&] { context.await_device(); });
    } catch (const CudaError& error) {
      lacks_memory = error.code() == cudaErrorMemoryAllocation;
      throw;
    }
  });
  return passed || !lacks_memory;
}

}  // namespace

std::uint64_t DeferredQueue::running_serial() noexcept { return serial_of_running_job; }

void DeferredQueue::detach_running_job() noexcept { serial_of_running_job = UINT64_MAX; }

void DeferredQueue::add(Prerequisites&& prerequisites, std::function<void()> run,
                        std::uint64_t serial, Arrival arrival) {
  GPUBUF_ASSERT(serial != 0 && (kind_ == JobKind::blocking || prerequisites.barriers.empty()));
  Node node = List::make_node();
  node.mapped() = {{serial, std::move(prerequisites.barriers), std::move(prerequisites.capturing),
                    std::move(run)},
                   std::move(prerequisites.fences)};
  // Graphs go last, to be waited for first: that costs no polling.
  std::vector<FencePtr>& fences = node.mapped().fences;
  std::partition(fences.begin(), fences.end(),
                 [](const FencePtr& fence) { return fence->kind() != Fence::Kind::graph; });
  const std::lock_guard lock(mutex_);
  incoming_.insert(std::move(node));
  if (arrival == Arrival::waking) wake();
}

void DeferredQueue::graph_is_gone(const Fence& graph) noexcept {
  const std::lock_guard lock(mutex_);
  bool any = false;
  for (;; any = true) {
    Node node = behind_graph_.extract({detail::to_address(&graph), no_work});
    if (!node) break;
    node.key() = {};
    incoming_.insert(std::move(node));
  }
  if (any) wake();
}

void DeferredQueue::start() noexcept {
  if (running()) thread_.start([this](unsigned serial) { serve(serial); });
}

std::uint64_t DeferredQueue::wake() {
  if (!thread_.exists()) start();  // failing that, drain and hurry run the jobs themselves
  woken_.notify_all();
  return ++last_wake_;
}

void DeferredQueue::serve(unsigned serial) {
  std::unique_lock lock(mutex_);
  for (auto pause = shortest_poll; thread_.is_current(serial);) {
    const std::uint64_t wake = last_wake_;
    const Pass pass = last_hurry_ > last_wake_served_ ? Pass::urgent : Pass::background;
    lock.unlock();
    bool needs_polling = false;
    {
      const BackgroundWork busy;
      if (!running()) return;
      needs_polling = run_pass(pass);
    }
    lock.lock();
    last_wake_served_ = std::max(last_wake_served_, wake);
    pass_ended_.notify_all();
    const auto is_woken = [&] { return last_wake_ != wake || !thread_.is_current(serial); };
    if (needs_polling) woken_.wait_for(mutex_, pause, is_woken);
    while (!needs_polling && !is_woken()) woken_.wait(mutex_);
    pause = is_woken() ? shortest_poll : std::min(2 * pause, longest_poll);
  }
}

DeferredQueue::Remaining DeferredQueue::drain(std::uint64_t serial) noexcept {
  Remaining remaining;
  if (run_pass(Pass::urgent, serial, &remaining)) {
    const std::lock_guard lock(mutex_);
    wake();  // its thread may be asleep, knowing nothing of what this one took in
  }
  return remaining;
}

bool DeferredQueue::hurry() noexcept {
  if (running_serial() != 0) return false;
  std::unique_lock lock(mutex_);
  if (last_wake_ == 0 && incoming_.empty()) return false;
  start();
  const std::uint64_t wanted = last_hurry_ = wake();
  if (thread_.exists()) {
    const auto is_served = [&] { return last_wake_served_ >= wanted; };
    return !pass_ended_.wait_for(mutex_, hurry_limit, is_served) || gpu_is_awaited_;
  }
  lock.unlock();
  // A job is the user's code, which cannot run under the locks that the caller may hold.
  return !holds_a_lock() && drain(UINT64_MAX).waits_for_gpu;
}

bool DeferredQueue::run_pass(Pass pass, std::uint64_t serial, Remaining* remaining) noexcept {
  std::unique_lock lock(mutex_);
  while (turn_taken_) pass_ended_.wait(mutex_);
  turn_taken_ = true;
  lock.unlock();

  // The queue's own thread stops when exit begins. Only drain() goes on.
  const auto may_go_on = [&] { return remaining != nullptr || running(); };
  const auto advance_or_keep = [&](Node node) {
    if (may_go_on()) return advance(std::move(node));
    const std::lock_guard keeping(mutex_);
    incoming_.insert(std::move(node));
  };
  for (Jobs jobs = take_incoming(); !jobs.empty();) advance_or_keep(jobs.extract(jobs.begin()));
  const std::size_t limit = pass == Pass::urgent ? every_stream : streams_per_pass;
  on_gpu_.poll(limit, advance_or_keep);
  for (std::size_t tries = std::min(limit, behind_capture_.size()); tries != 0; --tries) {
    advance_or_keep(behind_capture_.extract(behind_capture_.begin()));
  }
  if (!awaiting_barrier_.empty() && may_go_on()) {
    for (Jobs jobs = pass_barriers(); !jobs.empty();) {
      Node node = jobs.extract(jobs.begin());
      may_go_on() ? run(std::move(node)) : void(awaiting_barrier_.insert(std::move(node)));
    }
  }

  lock.lock();
  if (remaining != nullptr) *remaining = remaining_up_to(serial);
  gpu_is_awaited_ = !on_gpu_.empty() || !awaiting_barrier_.empty() || !incoming_.empty();
  turn_taken_ = false;
  pass_ended_.notify_all();
  return gpu_is_awaited_ || !behind_capture_.empty();
}

DeferredQueue::Jobs DeferredQueue::take_incoming() noexcept {
  const std::uint64_t losses = Context::losses();
  const std::lock_guard lock(mutex_);
  // A reset ends the graphs of its device, and CUDA need not say so.
  if (std::exchange(losses_seen_, losses) != losses) incoming_.merge(behind_graph_);
  return std::exchange(incoming_, {});
}

void DeferredQueue::advance(Node node) noexcept {
  std::vector<FencePtr>& fences = node.mapped().fences;
  node.key() = {};  // equal keys keep their order
  while (!List::is_ready(node.mapped())) {
    if (fences.back()->kind() != Fence::Kind::graph) return on_gpu_.add(std::move(node));
    const std::lock_guard lock(mutex_);
    if (fences.back()->known_reached()) continue;  // graph_is_gone has been, and found nothing
    node.key() = {detail::to_address(fences.back().get()), no_work};
    return void(behind_graph_.insert(std::move(node)));
  }
  if (is_in_capture(node.mapped().item.capturing))
    return void(behind_capture_.insert(std::move(node)));
  kind_ == JobKind::prompt ? run(std::move(node)) : void(awaiting_barrier_.insert(std::move(node)));
}

// One barrier on a device serves all the jobs that were waiting when it began.
DeferredQueue::Jobs DeferredQueue::pass_barriers() noexcept {
  std::bitset<max_devices> passed;
  const auto is_over = [&](Context* context) {
    auto device = passed[static_cast<std::size_t>(context->device())];
    if (!context->alive()) return true;
    return bool(device = device || pass_barrier(*context));
  };
  Jobs ready;
  for (auto job = awaiting_barrier_.begin(); job != awaiting_barrier_.end();) {
    const auto each = job++;
    if (std::ranges::all_of(each->second.item.barriers, is_over))
      ready.insert(awaiting_barrier_.extract(each));
  }
  return ready;
}

void DeferredQueue::run(Node node) noexcept {
  assert_may_run_user_code();
  serial_of_running_job = node.mapped().item.serial;
  retry_or_report(node.mapped().item.run);
  serial_of_running_job = node.mapped().item.serial;  // what its end defers is always a part of it
  node = {};
  serial_of_running_job = 0;
}

DeferredQueue::Remaining DeferredQueue::remaining_up_to(std::uint64_t serial) const noexcept {
  const auto has_any = [&](const Jobs& jobs) {
    return std::ranges::any_of(jobs,
                               [&](const auto& job) { return job.second.item.serial <= serial; });
  };
  const bool waits_for_gpu =
      has_any(on_gpu_.entries()) || has_any(awaiting_barrier_) || has_any(incoming_);
  return {waits_for_gpu || has_any(behind_capture_) || has_any(behind_graph_), waits_for_gpu};
}

}  // namespace gpubuf::detail
