#include "order/deferred.hpp"

#include <algorithm>
#include <chrono>
#include <gpubuf/drain.hpp>
#include <stdexcept>
#include <thread>

#include "base/process.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds shortest_pause = 50us;
constexpr std::chrono::microseconds longest_pause = 2ms;
// CUDA can report the end of a graph from another thread, a little after the call that ended it.
constexpr auto graph_grace = 20ms;

std::atomic<std::uint64_t> last_serial{0};
std::atomic<std::uint64_t> jobs_from_jobs{0};

struct Lanes {
  DeferredQueue prompt{Lane::prompt};
  DeferredQueue blocking{Lane::blocking};
};

DeferredQueue& queue_of(Lane lane) noexcept {
  return lane == Lane::prompt ? immortal<Lanes>().prompt : immortal<Lanes>().blocking;
}

void drain_lanes() {
  const std::uint64_t serial = last_serial.load();
  const auto graph_deadline = Clock::now() + graph_grace;
  for (auto pause = shortest_pause;; pause = std::min(2 * pause, longest_pause)) {
    const std::uint64_t spawned = jobs_from_jobs.load();
    bool waits = false;
    for (const Lane lane : {Lane::prompt, Lane::blocking}) {
      const DeferredQueue::Remaining left = queue_of(lane).drain(serial);
      waits |= left.waits_for_gpu || (left.any && Clock::now() < graph_deadline);
    }
    if (!waits && jobs_from_jobs.load() == spawned) return;
    std::this_thread::sleep_for(pause);
  }
}

void add_job(Lane lane, Prerequisites&& prerequisites, std::function<void()> job,
             DeferredQueue::Arrival arrival) {
  // A job that a job defers inherits its serial, so that drain() waits for both.
  const std::uint64_t parent = DeferredQueue::running_serial();
  queue_of(lane).add(std::move(prerequisites), std::move(job), parent != 0 ? parent : ++last_serial,
                     arrival);
  if (parent != 0) ++jobs_from_jobs;
}

}  // namespace

void defer(Prerequisites&& prerequisites, std::function<void()> job, Lane lane) {
  if (prerequisites.needs_barrier()) lane = Lane::blocking;
  add_job(lane, std::move(prerequisites), std::move(job), DeferredQueue::Arrival::waking);
}

void defer_quietly(std::function<void()> job) {
  add_job(Lane::blocking, {}, std::move(job), DeferredQueue::Arrival::quiet);
}

void signal_graph_gone(Fence& graph) noexcept {
  graph.signal();
  if (forked()) return;
  for (const Lane lane : {Lane::prompt, Lane::blocking}) queue_of(lane).graph_is_gone(graph);
}

bool hurry_deferred(Lane lane) noexcept { return queue_of(lane).hurry(); }

bool hurry_deferred() noexcept {
  const bool more_is_coming = hurry_deferred(Lane::prompt);
  return hurry_deferred(Lane::blocking) || more_is_coming;
}

std::shared_ptr<void> DeferredBytes::add(std::size_t bytes) {
  *bytes_ += bytes;
  return {bytes_.get(), [total = bytes_, bytes](void*) { *total -= bytes; }};
}

std::size_t DeferredBytes::hurry() const noexcept {
  return bytes_->load() != 0 && hurry_deferred() ? bytes_->load() : 0;
}

void pause_at_limit() { std::this_thread::sleep_for(2 * shortest_pause); }

}  // namespace gpubuf::detail

void gpubuf::drain() {
  using namespace detail;
  if (forked()) return;
  if (DeferredQueue::running_serial() != 0) {
    throw std::invalid_argument(
        "gpubuf: drain() was called inside a deferred release, and would wait for itself");
  }
  // Asking also finds the devices that have been reset, whose graphs hold nothing any more.
  for (int device = 0; device < max_devices; ++device) {
    Context* const context = last_serial.load() != 0 ? Context::living(device) : nullptr;
    if (context != nullptr && context->status() == Context::Status::in_callback) {
      throw_cuda(cudaErrorNotPermitted, "drain", 0);
    }
  }
  drain_lanes();
}
