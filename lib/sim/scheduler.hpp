// When queued work runs. Each stream has a timeline of operations, numbered by ticks.
//
// "Done" is what has run, which a program cannot see. "Known" is what the host has learnt to be
// done, by a wait or a query. Checks use only the second, so they do not depend on the schedule.
#pragma once

#include <optional>
#include <span>

#include "sim/call.hpp"

namespace gpubuf::sim::detail {

using Slot = std::uint32_t;

// An operation and all before it on its timeline. A slot is reused once all of its work is known,
// and its ticks go on rising, so an old stamp stays valid and clocks stay short.
struct Stamp {
  Slot slot = 0;
  std::uint64_t tick = 0;  // 0 is before everything
};

struct Operation {
  std::vector<Stamp> waits{};
  std::function<void()> device_work{};               // runs under the lock
  std::function<void(cudaError_t)> host_function{};  // runs on a worker
  bool runs_after_error = false;
  bool host_can_notice = false;  // without a CUDA call, so it must run even if nobody asks
  bool host_polls = false;       // the same, and without delay
  std::function<bool()> gate{};  // polled under the lock; the timeline stops until it is true
};

Stamp open_timeline(int device);
void close_timeline(Slot slot) noexcept;
int device_of(Slot slot);

Stamp enqueue(Slot slot, Operation operation);

bool is_done(Stamp stamp);
bool is_known(Stamp stamp);
void learn(Stamp stamp);

// Whether the work was done. If not, it is moved along for the next time.
bool poll(Stamp stamp);

// Lets go of the lock while a host function or a gate is in the way. Fails if `device` faults
// meanwhile.
void wait_until_done(std::span<const Stamp> stamps, int device);

// Ends a call: blocks if the call has overfilled the queue of a timeline that has a gate.
void wait_for_queue_space();

void drop_work(int device);

void seed_schedule(std::optional<std::uint64_t> seed);

// Under a seed, runs some of the queued work early.
void stir();

}  // namespace gpubuf::sim::detail
