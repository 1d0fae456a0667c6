// The settings and counters of <gpubuf/sim.hpp>.
#include <stdexcept>
#include <utility>

#include "sim/capture.hpp"
#include "sim/device.hpp"
#include "sim/event.hpp"
#include "sim/scheduler.hpp"

namespace gpubuf::sim {
namespace {

using namespace detail;

Device& controlled(int device) {
  if (device < 0 || device >= max_devices) {
    throw std::invalid_argument("gpubuf::sim: device " + std::to_string(device) +
                                " is not in [0, " + std::to_string(max_devices) + ")");
  }
  return device_at(device);
}

}  // namespace

void set_device_count(int count) {
  const Lock lock;
  if (count < 0 || count > max_devices) {
    throw std::invalid_argument("gpubuf::sim: a device count of " + std::to_string(count) +
                                " is not in [0, " + std::to_string(max_devices) + "]");
  }
  device_count() = count;
}

void set_memory_limit(int device, std::size_t bytes) {
  const Lock lock;
  controlled(device).memory_limit = bytes;
}

void set_features(int device, Features features) {
  const Lock lock;
  controlled(device).features = features;
}

void set_driver_present(bool present) {
  const Lock lock;
  process().driver_present = present;
}

void set_seed(std::optional<std::uint64_t> seed) {
  const Lock lock;
  seed_schedule(seed);
}

void set_race_detection(bool enabled) {
  const Lock lock;
  process().race_detection = enabled;
}

void forbid_calls(bool forbidden) {
  const Lock lock;
  process().calls_forbidden = forbidden;
}

ViolationHandler set_violation_handler(ViolationHandler handler) {
  // Outlives the lock, since what a handler holds may call CUDA when it is destroyed.
  std::shared_ptr<const ViolationHandler> previous;
  {
    const Lock lock;
    previous = std::exchange(
        process().handler,
        handler ? std::make_shared<const ViolationHandler>(std::move(handler)) : nullptr);
  }
  return previous ? *previous : ViolationHandler{};
}

void fail_call(std::uint64_t n, cudaError_t error) {
  const Lock lock;
  if (n == 0) throw std::invalid_argument("gpubuf::sim: fail_call counts from 1");
  auto& thread = this_thread();
  thread.calls_until_failure = n;
  thread.failure = error;
  thread.failed_call = nullptr;
}

void fail_every_call(std::string_view name, cudaError_t error) {
  const Lock lock;
  auto& failures = process().lasting_failures;
  failures.erase(std::string(name));
  if (error != cudaSuccess) failures.emplace(name, error);
}

void enter_other_context(int device) {
  const cudaError_t result = call("enter_other_context", Api::contextless, [&] {
    bind_context(device);
    this_thread().in_other_context = true;
  });
  if (result != cudaSuccess)
    throw std::invalid_argument("gpubuf::sim: there is no device " + std::to_string(device));
}

void make_conditional_body(cudaStream_t stream) {
  const cudaError_t result = call("make_conditional_body", [&] {
    const auto capture = find_stream(stream)->captured.capture;
    require(capture != nullptr);
    capture->graph->is_body = true;
  });
  if (result != cudaSuccess)
    throw std::invalid_argument("gpubuf::sim: the stream is not being captured");
}

void record_early_event(cudaEvent_t event, cudaStream_t stream, EarlyPort port) {
  const cudaError_t result = call("record_early_event", [&] {
    require(is_capturing(*find_stream(stream)));
    record_event(event, stream, 0);
    for (Edge& edge : find_event(event)->captured.nodes) edge.early = port;
  });
  if (result != cudaSuccess)
    throw std::invalid_argument("gpubuf::sim: the stream is not being captured");
}

void confine_to_this_thread(cudaStream_t stream) {
  const cudaError_t result =
      call("confine_to_this_thread", [&] { find_stream(stream)->confined_to = this_thread().id; });
  if (result != cudaSuccess) throw std::invalid_argument("gpubuf::sim: that is not a stream");
}

InjectedFailure clear_failure() noexcept {
  auto& thread = this_thread();
  thread.calls_until_failure = 0;
  const char* const name = std::exchange(thread.failed_call, nullptr);
  return name ? InjectedFailure{true, name} : InjectedFailure{};
}

void poison_context(int device) {
  const Lock lock;
  controlled(device).poisoned = true;
  drop_work(device);
}

std::uint64_t call_count() {
  const Lock lock;
  return process().calls;
}

std::uint64_t call_count(std::string_view name) {
  const Lock lock;
  const auto& counts = process().calls_by_name;
  const auto entry = counts.find(name);
  return entry == counts.end() ? 0 : entry->second;
}

std::uint64_t this_thread_call_count() noexcept { return this_thread().calls; }

bool has_context(int device) {
  const Lock lock;
  return controlled(device).context_id != 0;
}

Usage usage(int device) {
  const Lock lock;
  return controlled(device).usage;
}

bool inside_call() noexcept { return this_thread().lock != nullptr; }

}  // namespace gpubuf::sim
