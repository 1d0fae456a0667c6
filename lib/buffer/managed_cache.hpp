// Managed memory from the driver, and the freed blocks that are on their way back to it.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <utility>

#include "base/mutex.hpp"
#include "cuda/context.hpp"
#include "order/deferred.hpp"
#include "order/quarantine.hpp"

namespace gpubuf::detail {

/// A kernel on any stream may use managed memory, so a freed block goes through the quarantine.
/// cudaFree holds up every thread until the device is idle, so blocks are then kept for reuse:
/// until a drain or a shortage, or until there is too much of them. Thread-safe, and never
/// destroyed.
class ManagedCache {
public:
  /// Null if memory ran out. Needs a CallScope.
  [[nodiscard]] void* allocate(Context& context, std::size_t bytes);
  /// Makes no CUDA call. A block that is not from allocate() is taken to have `bytes`.
  void free(Context& context, void* data, std::size_t bytes);

private:
  struct Block : heap::Block {
    Context* context = nullptr;
    std::shared_ptr<void> counted{};  // once freed, as bytes that a full device can ask for
  };
  // After a reset of its device, CUDA may hand out a block's address again.
  using Blocks = std::map<std::pair<Context*, std::uintptr_t>, Block>;
  using Idle = std::multimap<std::pair<Context*, std::size_t>, Block*>;

  [[nodiscard]] void* reuse(Context& context, std::size_t bytes);
  void clear_quarantine();
  /// Frees the blocks that are not live, until at most `keep_bytes` are left. Waits for the
  /// devices.
  void release(std::size_t keep_bytes);

  Quarantine quarantine_;

  Mutex<LockRank::table> mutex_;  // guards the rest
  Blocks blocks_;                 // live ones too, which may be larger than their requests
  Idle idle_;
  std::size_t freed_bytes_ = 0;  // idle, or in the quarantine
  CacheJob job_;
};

}  // namespace gpubuf::detail
