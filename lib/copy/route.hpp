// What every transfer works out first: which stream can do it, and what its host memory is.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <gpubuf/copy.hpp>
#include <gpubuf/stream.hpp>

#include "copy/pending_writes.hpp"
#include "lifetime/record.hpp"
#include "lifetime/stream_call.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

/// What the host's side of a copy is.
struct HostSide {
  bool pageable = false;
  /// If it comes from a PinnedPool, and so can be given to a kernel as it is.
  AllocationRecord* block = nullptr;
};

/// Throws if the range is really device memory.
HostSide classify(const Operand& host);

/// How the bytes of a copy travel. Single copies, rows and batches all start from this.
struct Route {
  enum class Kind {
    peer,       ///< between two devices
    on_device,  ///< within one
    pinned,     ///< to or from host memory that the device reaches in stream order
    pageable,   ///< to or from host memory that must be finished with when the call returns
  };

  Kind kind;
  Direction direction;                       // if it has a host side
  std::array<AllocationRecord*, 3> records;  // to be protected; null for none

  [[nodiscard]] bool has_host() const noexcept {
    return kind == Kind::pinned || kind == Kind::pageable;
  }
  [[nodiscard]] bool kernel_can_copy() const noexcept {
    return kind == Kind::on_device || records[2] != nullptr;
  }
  void protect(StreamCall& call) const {
    for (AllocationRecord* const record : records) call.touch(record);
  }
};

/// Throws for a view that has ended, and for borrowed memory that is asleep. StreamCall::touch sees
/// to the memory that has a record.
inline void check_operand(const Operand& operand) {
  check_ticket(operand.ticket);
  if (operand.on_device && operand.ticket.record == nullptr) Sleeper::require_awake(operand.data);
}

inline void check_operands(const Operand& source, const Operand& destination) {
  check_operand(source);
  check_operand(destination);
}

/// Between two devices, a copy works on any stream, with or without peer access.
inline bool crosses_devices(const Operand& source, const Operand& destination) noexcept {
  return source.on_device && destination.on_device &&
         source.ticket.device != destination.ticket.device;
}

/// Throws if the stream is being captured and the route cannot be. Waits for the stream if a
/// transfer has yet to write the source.
template <std::invocable<const Operand&> Classify>
Route choose_route(const Operand& source, const Operand& destination, const ActiveStream& stream,
                   Classify&& classify_host) {
  Route route{Route::Kind::on_device,
              destination.on_device ? Direction::upload : Direction::download,
              {source.ticket.record, destination.ticket.record, nullptr}};
  if (crosses_devices(source, destination)) {
    stream.require_live("a copy between devices");
    route.kind = Route::Kind::peer;
  } else if (!source.on_device || !destination.on_device) {
    const HostSide host = classify_host(source.on_device ? destination : source);
    if (host.pageable) stream.require_live("a copy of pageable host memory");
    if (!source.on_device && PendingWrite::any_into(source.data, source.bytes) && stream.is_live())
      stream.synchronize();
    route.kind = host.pageable ? Route::Kind::pageable : Route::Kind::pinned;
    route.records[2] = host.block;
  }
  return route;
}

/// Call once pageable memory has been given to CUDA itself. CUDA 13 does not promise that a
/// download has finished, and a device that reaches host memory may not have read an upload.
void finish_with_pageable(Direction direction, const ActiveStream& stream);

/// CUDA refuses a host range that is only partly registered, or registered in several parts. False
/// if `result` can mean that; otherwise like check.
[[nodiscard]] bool check_copy_result(cudaError_t result, const char* call, std::size_t bytes,
                                     const ActiveStream& stream);

/// Runs `work` as a call on `stream`, or on a stream that stands in for it on the memory's device.
template <std::invocable<StreamCall&> Work>
void call_on(int device, const Stream& stream, Work work) {
  {
    StreamCall call(stream);
    if (call.device() == device) return work(call);
    call.stream().require_live("a transfer on the memory of another device");
  }
  const Stream stand_in = Stream::create({.device = device, .non_blocking = true});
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

/// One checked, non-empty copy. True if it has yet to touch host memory.
bool queue_copy(const Operand& source, const Operand& destination, StreamCall& call,
                Completion completion);

}  // namespace gpubuf::detail
