// What every transfer works out first: which stream can do it, and what its host memory is.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/copy.hpp>
#include <gpubuf/stream.hpp>

#include "lifetime/record.hpp"
#include "lifetime/stream_call.hpp"

namespace gpubuf::detail {

struct HostSide {
  bool pageable;
  AllocationRecord*
      block;  // if it comes from a PinnedPool, and so can be given to a kernel as it is
};

/// Throws if the range is really device memory.
HostSide classify(const Operand& host);

/// Throws if either side is a view that has ended.
inline void check_tickets(const Operand& source, const Operand& destination) {
  check_ticket(source.ticket);
  check_ticket(destination.ticket);
}

/// Between two devices, a copy works on any stream, with or without peer access.
inline bool crosses_devices(const Operand& source, const Operand& destination) noexcept {
  return source.on_device && destination.on_device &&
         source.ticket.device != destination.ticket.device;
}

void queue_peer_copy(const Operand& source, const Operand& destination, const StreamCall& call);

/// Runs `work` as a call on `stream`, or on a stream that stands in for it on the memory's device.
template <std::invocable<StreamCall&> Work>
void call_on(int device, const Stream& stream, Work work) {
  {
    StreamCall call(stream);
    if (call.device() == device) return work(call);
    call.stream().require_live("a transfer on the memory of another device");
  }
  const Stream stand_in = Stream::create({.device = device});
  stand_in.wait(stream);
  {
    StreamCall call(stand_in);
    work(call);
  }
  stream.wait(stand_in);
}

/// The device whose streams can do a copy.
inline int device_for(const Operand& source, const Operand& destination, const Stream& stream) {
  if (crosses_devices(source, destination)) return stream.device();
  return (source.on_device ? source : destination).ticket.device;
}

/// One checked, non-empty copy.
void queue_copy(const Operand& source, const Operand& destination, StreamCall& call,
                Completion completion);

}  // namespace gpubuf::detail
