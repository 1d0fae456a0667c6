#include "transfer/route.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/bytes.hpp"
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

void copy_through_bounce(const std::byte* from, std::byte* to, std::size_t bytes,
                         Direction direction, const ActiveStream& stream) {
  // Whole pages, so that it shares none with a registered range.
  struct alignas(64 * kib) Bounce {
    std::array<std::byte, mib> bytes;
  };
  const std::unique_ptr<Bounce> bounce(new Bounce);
  std::byte* const middle = bounce->bytes.data();
  stream.synchronize();
  for (std::size_t at = 0, size = 0; at < bytes; at += size) {
    size = std::min(bytes - at, sizeof(Bounce));
    const bool uploads = direction == Direction::upload;
    if (uploads) std::memcpy(middle, from + at, size);
    check(cudaMemcpyAsync(uploads ? to + at : middle, uploads ? middle : from + at, size,
                          cudaMemcpyDefault, stream.handle()),
          "cudaMemcpyAsync", size);
    stream.synchronize();
    if (!uploads) std::memcpy(to + at, middle, size);
  }
}

}  // namespace gpubuf::detail
