#include "transfer/route.hpp"

#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "pinned/pinned_pool_state.hpp"

namespace gpubuf::detail {

HostSide classify(const Operand& host) {
  if (PoolBlock* const block = PinnedPoolState::find(host.data, host.bytes)) {
    return {false, block};
  }
  return {kind_of_host_memory(host.data, host.bytes) == PointerKind::pageable, nullptr};
}

void queue_peer_copy(const Operand& source, const Operand& destination, const StreamCall& call) {
  check(cudaMemcpyPeerAsync(destination.data, destination.ticket.device, source.data,
                            source.ticket.device, source.bytes, call.handle()),
        "cudaMemcpyPeerAsync", source.bytes);
}

}  // namespace gpubuf::detail
