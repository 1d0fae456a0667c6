// What watches allocations and frees: the leak list, a trace, a MemoryScope.
#pragma once

#include <mutex>
#include <string>

#include <gpubuf/debug.hpp>
#include <string_view>
#include "base/mutex.hpp"
#include "observe/hooks.hpp"

namespace gpubuf::detail {

/// Called under lock_observers(). It may see the free of a block that was made before its time.
/// What it throws goes to the error handler.
class BlockObserver {
public:
  virtual void allocated(const BlockEvent& block) = 0;
  virtual void freed(const BlockEvent& block) = 0;

protected:
  ~BlockObserver() = default;
};

using ObserverMutex = Mutex<LockRank::observers>;

[[nodiscard]] std::unique_lock<ObserverMutex> lock_observers();

/// The hooks are on while there is an observer.
void add_observer(BlockObserver& observer);
void remove_observer(BlockObserver& observer) noexcept;

/// Whether `log` is on.
bool logging() noexcept;

/// The file that `snapshot=` names, the first time that this is called for it; otherwise empty.
[[nodiscard]] std::string claim_snapshot_file();

/// What GPUBUF_DEBUG says.
struct DebugWords {
  DebugOptions options;   // from the words that are known
  std::string complaint;  // about the others; empty if there is none
};

DebugWords read_debug_words(std::string_view words);

}  // namespace gpubuf::detail
