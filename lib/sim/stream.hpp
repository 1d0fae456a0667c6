// Streams, and the order between them.
#pragma once

#include <gpubuf/sim.hpp>
#include <optional>
#include "sim/clock.hpp"

namespace gpubuf::sim::detail {

struct Capture;

// From a node's completion, or from a kernel's port that fires while it still runs.
struct Edge {
  std::size_t node = 0;
  std::optional<EarlyPort> early{};

  friend bool operator==(const Edge&, const Edge&) = default;
};

// A place in a capture: the nodes that the next one depends on.
struct CapturePoint {
  std::shared_ptr<Capture> capture;
  std::vector<Edge> nodes;
};

struct Stream {
  enum class Kind { non_blocking, blocking, legacy };

  Stream(int on_device, Kind of_kind);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  int device;
  Kind kind;
  bool in_other_context = false;
  int priority = 0;
  std::uint64_t id;
  std::uint64_t confined_to = 0;  // a thread, or 0
  Marker head;
  CapturePoint captured;  // empty unless the stream is capturing
  std::size_t lane = 0;   // its number among the streams of that capture
};

using StreamPtr = std::shared_ptr<Stream>;

cudaStream_t create_stream(unsigned flags, int priority);
void destroy_stream(cudaStream_t handle);
void destroy_streams(int device);

// Takes the special handles too. Fails if the stream's device has faulted.
StreamPtr find_stream(cudaStream_t handle);

// The same for a call that records on the stream, makes it wait or waits for it.
StreamPtr touch_stream(cudaStream_t handle);

inline cudaStream_t or_per_thread(cudaStream_t handle) {
  return handle == nullptr ? cudaStreamPerThread : handle;
}

void append(Stream& stream, Operation operation);
void join(Stream& stream, const Marker& marker);

// Adds the waits between the legacy stream and blocking ones that come before any new work.
void order_implicitly(Stream& stream);

// These wait, and the host then knows the work to be done.
void synchronize(Marker marker, int device);
void synchronize_device(int device);

cudaError_t query(Marker marker);

}  // namespace gpubuf::sim::detail
