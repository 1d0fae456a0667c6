#include "pool/limit.hpp"

#include "observe/findings.hpp"
#include "order/capture.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {

PoolSpace::Pending DeviceShare::reclaim(const DevicePoolState* except, Shrinker::Barrier barrier) {
  std::vector<std::optional<DevicePool>> pools;  // the last handle may go with it, after the lock
  {
    const std::lock_guard lock(mutex_);
    pools.resize(pools_.size());
    auto handle = pools.begin();
    for (DevicePoolState* const pool : pools_) {
      if (pool != except) pool->try_handle(*handle++);
    }
  }
  PoolSpace::Pending pending;
  for (const auto& pool : pools) {
    if (pool) pending += DevicePoolState::of(*pool).give_up_idle(barrier);
  }
  pools.clear();
  pending.coming += deferred().hurry();
  return pending;
}

void DeviceShare::make_room(std::size_t bytes) {
  // The driver's allocators round up, by at most this much. With more, the device was not the
  // cause.
  if (excess(DeviceMemory::now().free, largest_page_bytes) >= bytes) return;
  hurry_deferred();
  Budget::Turn turn(budget_);
  for (auto barrier = Shrinker::Barrier::never;;) {
    const PoolSpace::Pending pending = reclaim(nullptr, barrier);
    const std::size_t missing = excess(bytes, DeviceMemory::now().free);
    if (missing == 0 || missing > pending.coming + pending.stranded) return;
    if (missing <= pending.coming) {
      turn.await_free();
    } else if (std::exchange(barrier, Shrinker::Barrier::if_it_helps) != Shrinker::Barrier::never) {
      return;
    }
  }
}

template <std::invocable TakeByReleasing, std::predicate TakeByWaiting>
void Limit::wait(std::size_t bytes, const ActiveStream* stream, TakeByReleasing take_by_releasing,
                 TakeByWaiting take_by_waiting) {
  using Clock = std::chrono::steady_clock;
  const std::size_t max_bytes = space_.pages.max_bytes();
  if (bytes > max_bytes) throw_out_of_memory(bytes, Shortage::limit);
  if (!budget_.has_waiters()) hurry_deferred(JobKind::prompt);
  Budget::Turn turn(budget_);
  auto graphs_ended_by = Clock::now() + graph_grace;

  // What is coming is always counted before the attempt, so nothing can arrive unseen in between.
  for (bool device_is_full = false;;) {
    const PoolSpace::Pending elsewhere =
        device_is_full ? device_.reclaim(&pool_, Shrinker::Barrier::never) : PoolSpace::Pending();
    const std::size_t deferred = budget_.deferred().hurry();
    const std::size_t in_graphs = space_.holdings.graph_bytes();
    PoolSpace::Pending pending = space_.collect_all();
    const Shortage shortage = take_by_releasing();
    if (shortage == Shortage::none) return;

    // CUDA says a little late that a graph is gone, and not before its last launch has run.
    if (in_graphs != 0 && Capture::any_ending()) graphs_ended_by = Clock::now() + graph_grace;
    const std::size_t ending = Clock::now() < graphs_ended_by ? in_graphs : 0;
    const std::size_t staying = excess(space_.arenas.live_bytes(), deferred + ending);
    if (bytes > excess(max_bytes, staying)) throw_out_of_memory(bytes, Shortage::limit);
    if (shortage == Shortage::device) {
      turn.queue_at_parent();
      if (!std::exchange(device_is_full, true)) continue;
      const std::size_t within_reach = DeviceMemory::now().free + space_.pages.reserved() +
                                       elsewhere.coming + elsewhere.stranded;
      if (bytes + staying > within_reach) throw_out_of_memory(bytes, shortage);
      pending += elsewhere;
    }

    // Only now may one stream be made to wait for another, and then the host for the GPU.
    if (take_by_waiting()) return;
    if (stream != nullptr && stream->is_live() && stream->state().life()->has_unmarked_frees()) {
      stream->state().mark();
    } else if (pending.coming + deferred == 0 && pending.stranded != 0) {
      space_.pass_barrier(context_);
      if (shortage == Shortage::device) device_.reclaim(&pool_, Shrinker::Barrier::if_it_helps);
    } else if (pending.coming + deferred + ending != 0) {
      turn.await_free();
    } else {
      throw_out_of_memory(bytes, shortage);
    }
  }
}

PoolBlock& Limit::wait_for_room(const Demand& demand) {
  PoolBlock* block = nullptr;
  wait(
      demand.request.bytes, demand.stream,
      [&] {
        Shortage shortage = Shortage::none;
        block = supply_.take_by_releasing(demand, shortage);
        return shortage;
      },
      [&] { return (block = supply_.take_by_waiting(demand)) != nullptr; });
  return *block;
}

// Only idle pages can make way, so here it is the host that waits.
void Limit::wait_for_room(Extension& extension) {
  wait(
      extension.least, nullptr, [&] { return supply_.extend_by_releasing(extension); },
      [] { return false; });
}

void Limit::throw_out_of_memory(std::size_t bytes, Shortage shortage) const {
  DeviceMemory device;
  consume_error(cudaMemGetInfo(&device.free, &device.total));
  const std::size_t max_bytes = space_.pages.max_bytes();
  const std::size_t usable = round_down(max_bytes, space_.pages.unit());
  std::string limit = max_bytes == unlimited ? "none" : std::to_string(max_bytes);
  if (max_bytes != unlimited && usable != max_bytes)
    limit += formatted(" ({} in whole pages)", usable);

  const std::size_t live = space_.arenas.live_bytes();
  const bool is_waking = space_.pages.is_asleep();
  const std::size_t reserved = is_waking ? 0 : space_.pages.reserved();
  const std::size_t bound = shortage == Shortage::limit ? usable : reserved + device.free;
  const std::size_t in_graphs = space_.holdings.graph_bytes();
  std::string cause;
  if (is_waking) {
    cause = "; the pool sleeps on, and wake() can be called again";
  } else if (shortage == Shortage::addresses) {
    cause = "; the cause is that the process has no device addresses left";
  } else if (in_graphs != 0 && bytes + live + in_graphs > bound) {
    cause = formatted("; graphs hold {} bytes", in_graphs);
  } else if (bytes + live <= bound && reserved > live) {
    cause = why_it_does_not_fit(bytes, excess(reserved, space_.free_bytes()), bound);
  }
  throw OutOfMemory(
      bytes,
      formatted("gpubuf: out of memory in a pool on device {}: requested {} bytes, with {} live, "
                "{} reserved and a limit of {}; the device has {} free of {}{}",
                context_.device(), bytes, live, reserved, limit, device.free, device.total, cause));
}

}  // namespace gpubuf::detail
