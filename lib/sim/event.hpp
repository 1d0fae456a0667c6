// Events, inside and outside a capture.
#pragma once

#include "sim/stream.hpp"

namespace gpubuf::sim::detail {

struct Event {
  int device = 0;
  bool recorded = false;
  Marker marker{};
  CapturePoint captured{};  // set in place of the marker if it was last recorded in a capture
};

cudaEvent_t create_event();
void destroy_event(cudaEvent_t handle);
void destroy_events(int device);
std::shared_ptr<Event> find_event(cudaEvent_t handle);

// For the host to query or wait on, which a capture may forbid.
std::shared_ptr<Event> find_event_for_host(cudaEvent_t handle);

void record_event(cudaEvent_t handle, cudaStream_t stream, unsigned flags);
void wait_for_event(cudaStream_t stream, cudaEvent_t handle, unsigned flags);

}  // namespace gpubuf::sim::detail
