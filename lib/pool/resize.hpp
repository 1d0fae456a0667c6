// Changing the size of a pool's block without copying it.
#pragma once

#include "lifetime/pool_block.hpp"
#include "order/active_stream.hpp"

namespace gpubuf::detail {

enum class Moving { forbidden, allowed };

/// In the order of `stream`, which first waits for the block's uses. Returns the block, or a new
/// one with its contents, its home and its uses. Null if it is better copied, or must be.
[[nodiscard]] PoolBlock* try_resize_block(PoolBlock& block, std::size_t bytes,
                                          const ActiveStream& stream, Moving moving);

}  // namespace gpubuf::detail
