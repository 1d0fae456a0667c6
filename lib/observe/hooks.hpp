// Where the core tells the debugging aids what it does. Each site first tests hooks_on(), so the
// aids cost one load while they are off.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "base/mutex.hpp"

namespace gpubuf::detail {

/// True at first, until a hook has read the environment and found nothing to do.
extern std::atomic<bool> hooks_wanted;

inline bool hooks_on() noexcept { return hooks_wanted.load(std::memory_order_relaxed); }

/// Whether a freed block is filled, and so needs a stream that is ordered after its uses.
bool poisoning() noexcept;

struct BlockEvent {
  void* data;
  std::size_t bytes;   // never 0
  int device;          // -1 for pinned memory
  const void* pool;    // the pool's state, or null under any other policy
  const char* source;  // "pool", "policy" or "pinned"
  /// Work on this stream is ordered after every known use of a device block, and before its next
  /// one. Its device is current. Null if no such stream can be used, as in a capture.
  cudaStream_t stream;
  /// Tells the allocating stream from every other, past or present. Set only for on_allocate of a
  /// device block.
  std::uint64_t stream_serial = 0;
  /// The LabelId of a block that has been resized. A new one has that of its thread.
  std::optional<std::uint32_t> label{};
};

/// Called outside the library's locks: after an allocation, on its thread, and before memory can be
/// reused.
void on_allocate(const BlockEvent& block) noexcept;
void on_free(const BlockEvent& block) noexcept;

/// A library call, or use_on, took device memory to a stream other than its home.
void on_other_stream(const void* data, std::size_t bytes, cudaStream_t home,
                     cudaStream_t stream) noexcept;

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

}  // namespace gpubuf::detail
