#include "copy/route.hpp"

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

void finish_with_pageable(Direction direction, const ActiveStream& stream) {
  if (direction == Direction::download || stream.context().traits().uses_host_page_tables)
    stream.synchronize();
}

bool check_copy_result(cudaError_t result, const char* call, std::size_t bytes,
                       const ActiveStream& stream) {
  if (consume_error(result) == cudaErrorInvalidValue && stream.is_live()) return false;
  check(result, call, bytes);
  return true;
}

}  // namespace gpubuf::detail
