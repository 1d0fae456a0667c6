#include "transfer/route.hpp"

#include <fmt/format.h>

#include <array>
#include <stdexcept>

#include "memory/pinned_pool_state.hpp"
#include "runtime/errors.hpp"
#include "runtime/pointers.hpp"

namespace gpubuf::detail {

HostSide classify(const Operand& host) {
  if (PoolBlock* const block = PinnedPoolState::find(host.data, host.bytes)) {
    return {false, block};
  }
  const PointerInfo info = pointer_info(host.data);
  if (info.kind == PointerKind::device) {
    throw std::invalid_argument(
        fmt::format("gpubuf: the host range of {} bytes at {} is memory of device {}; pass it "
                    "through borrow()",
                    host.bytes, static_cast<void*>(host.data), info.device));
  }
  return {info.kind == PointerKind::pageable, nullptr};
}

void require_host_memory(const Operand& host) {
  static thread_local std::array<std::uintptr_t, 8> host_units{};
  const std::uintptr_t unit = unit_of(host);
  std::uintptr_t& known = host_units[unit % host_units.size()];
  if (known != unit) classify(host);
  known = unit;
}

void queue_peer_copy(const Operand& source, const Operand& destination, const StreamCall& call) {
  check(cudaMemcpyPeerAsync(destination.data, destination.ticket.device, source.data,
                            source.ticket.device, source.bytes, call.handle()),
        "cudaMemcpyPeerAsync", source.bytes);
}

}  // namespace gpubuf::detail
