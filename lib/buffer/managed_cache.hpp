// Freed managed memory, on its way back to the driver.
#pragma once

#include <cstddef>
#include <map>
#include <utility>

#include "base/mutex.hpp"
#include "cuda/context.hpp"

namespace gpubuf::detail {

/// cudaFree waits for the whole device, so it is put off until a lull. Meanwhile the blocks can be
/// used again. No work can touch any of them. Thread-safe, and never destroyed.
class ManagedCache {
public:
  /// Null if no block is large enough and not much larger.
  [[nodiscard]] void* take(Context& context, std::size_t bytes);
  /// The block has at least `bytes`. If this throws, it is still the caller's.
  void give(Context& context, void* data, std::size_t bytes);

  [[nodiscard]] std::size_t bytes();
  /// Frees every block. Waits for their devices.
  void flush() noexcept;

private:
  using Blocks = std::multimap<std::pair<Context*, std::size_t>, void*>;

  Mutex<LockRank::managed_cache> mutex_;  // guards the rest
  Blocks blocks_;
  std::size_t bytes_ = 0;
  bool flush_is_deferred_ = false;  // always, while there is a block
};

}  // namespace gpubuf::detail
