#include "pool/limit.hpp"

#include <string>

#include "base/text.hpp"
#include "observe/findings.hpp"

namespace gpubuf::detail {

template <std::predicate Take, std::invocable TakeAllThatIsIdle, std::predicate TakeByWaiting>
void Limit::wait(std::size_t bytes, Take take, TakeAllThatIsIdle take_all_that_is_idle,
                 TakeByWaiting take_by_waiting) {
  const std::size_t max_bytes = space_.pages.max_bytes();
  if (bytes > max_bytes) throw_out_of_memory(bytes, Shortage::limit);

  // A deferred job does not queue: the first waiter may be waiting for the job after it.
  const bool queues = DeferredQueue::running_serial() == 0;
  std::unique_lock turn(waiters_, std::defer_lock);
  std::unique_lock device_turn(device_.waiters(), std::defer_lock);
  if (!has_waiters()) hurry_deferred();
  if (queues) turn.lock();
  if (queues && !device_.waiters().is_empty()) device_turn.lock();
  if (take()) return;

  // What is coming is always counted before the attempt, so nothing can arrive unseen in between.
  for (bool device_is_full = false;;) {
    const std::size_t elsewhere = device_is_full ? device_.reclaim(&pool_) : 0;
    const std::size_t deferred = deferred_.hurry();
    const Supply::Attempt attempt = take_all_that_is_idle();
    if (attempt.shortage == Shortage::none) return;

    const std::size_t staying = excess(space_.arenas.live_bytes(), deferred);
    if (bytes > excess(max_bytes, staying)) throw_out_of_memory(bytes, Shortage::limit);
    if (attempt.shortage == Shortage::device && !std::exchange(device_is_full, true)) {
      if (queues && !device_turn) device_turn.lock();
      continue;
    }
    // Only now may one stream be made to wait for another.
    if (take_by_waiting()) return;

    const bool on_device = attempt.shortage == Shortage::device;
    const bool is_coming = attempt.pending.bytes + deferred + (on_device ? elsewhere : 0) != 0;
    if (!is_coming || (on_device && bytes + staying > DeviceMemory::now().free +
                                                          space_.pages.reserved() + elsewhere)) {
      throw_out_of_memory(bytes, attempt.shortage);
    }
    if (attempt.pending.needs_hurrying) hurry_deferred();
    pause_at_limit();
  }
}

PoolBlock& Limit::wait_for_room(const Demand& demand) {
  PoolBlock* block = nullptr;
  wait(
      demand.request.bytes, [&] { return (block = supply_.take(demand)) != nullptr; },
      [&] {
        const Supply::Attempt attempt = shrinker_.take_all_that_is_idle(demand);
        block = attempt.block;
        return attempt;
      },
      [&] { return (block = supply_.take_by_waiting(demand)) != nullptr; });
  return *block;
}

// Only idle pages can be moved, so here it is the host that waits.
void Limit::wait_for_room(Extension& extension) {
  wait(
      extension.least, [&] { return supply_.extend(extension) == Shortage::none; },
      [&] { return shrinker_.take_all_that_is_idle(extension); }, [] { return false; });
}

void Limit::throw_out_of_memory(std::size_t bytes, Shortage shortage) const {
  DeviceMemory device;
  consume_error(cudaMemGetInfo(&device.free, &device.total));
  int number = 0;
  consume_error(cudaGetDevice(&number));
  const std::size_t max_bytes = space_.pages.max_bytes();
  const std::size_t usable = round_down(max_bytes, space_.pages.source().unit());
  std::string limit = max_bytes == unlimited ? "none" : std::to_string(max_bytes);
  if (max_bytes != unlimited && usable != max_bytes)
    limit += formatted(" ({} in whole pages)", usable);

  const std::size_t live = space_.arenas.live_bytes();
  const bool is_waking = space_.pages.is_asleep();
  const std::size_t reserved = is_waking ? 0 : space_.pages.reserved();
  const std::size_t bound = shortage == Shortage::limit ? usable : reserved + device.free;
  const std::size_t in_captures = space_.transit.bytes();
  const std::size_t in_graphs = space_.holdings.graph_bytes();
  std::string cause;
  if (is_waking) {
    cause = "; the pool sleeps on, and wake() can be called again";
  } else if (shortage == Shortage::addresses) {
    cause = "; the cause is that the process has no device addresses left";
  } else if (bytes + live <= bound && in_captures != 0) {
    cause = formatted("; {} bytes were freed on streams that a graph capture keeps out of reach",
                      in_captures);
  } else if (in_graphs != 0 && bytes + live + in_graphs > bound) {
    cause = formatted("; graphs hold {} bytes", in_graphs);
  } else if (bytes + live <= bound && reserved > live) {
    cause = why_it_does_not_fit(bytes, excess(reserved, space_.free_bytes()), bound);
  }
  throw OutOfMemory(
      bytes,
      formatted("gpubuf: out of memory in a pool on device {}: requested {} bytes, with {} live, "
                "{} reserved and a limit of {}; the device has {} free of {}{}",
                number, bytes, live, reserved, limit, device.free, device.total, cause));
}

}  // namespace gpubuf::detail
