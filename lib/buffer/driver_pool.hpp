// MallocAsync's warm path. The runtime's calls would need the stream's device made current first,
// which with their own cost is a fifth of the whole. Whatever fails here is for the policy to try.
#pragma once

#include <cstddef>
#include <gpubuf/policies.hpp>

#include "base/bytes.hpp"
#include "base/system.hpp"
#include "lifetime/pool_block.hpp"
#include "observe/hooks.hpp"
#include "order/active_stream.hpp"

namespace gpubuf::detail {

/// The debugging aids need the device current, and the sanitizer would report a failed try.
inline bool may_try_driver(const StreamState& stream) noexcept {
  return !stream.is_default() && !hooks_on() && !under_sanitizer();
}

/// Null on failure.
inline void* try_driver_allocate(const MallocAsync& policy, std::size_t bytes,
                                 const ActiveStream& stream) {
  if (!stream.is_live() || !may_try_driver(stream.state())) return nullptr;
  const RelaxedCapture relaxed;
  CUdeviceptr address = 0;
  const CUresult result =
      policy.pool() != nullptr
          ? driver().allocate_from_pool(&address, bytes, policy.pool(), stream.handle())
          : driver().allocate_async(&address, bytes, stream.handle());
  return result == CUDA_SUCCESS ? to_pointer(address) : nullptr;
}

/// For memory that is no graph's node. A capturing stream refuses that and stays whole, so there is
/// no need to ask first.
inline bool try_driver_free(void* data, const StreamState& stream) {
  if (!may_try_driver(stream)) return false;
  const RelaxedCapture relaxed;
  return driver().free_async(to_address(data), stream.handle()) == CUDA_SUCCESS;
}

}  // namespace gpubuf::detail
