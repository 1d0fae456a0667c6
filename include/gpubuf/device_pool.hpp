// The stream-ordered pool of device memory.
#pragma once

#include <cstddef>
#include <gpubuf/detail/checks.hpp>
#include <gpubuf/detail/opaque.hpp>
#include <gpubuf/pool_stats.hpp>
#include <gpubuf/stream.hpp>
#include <utility>

#pragma GCC visibility push(default)

namespace gpubuf {

enum class Backing {
  /// Slabs under compute-sanitizer, on a device without virtual memory, and for a limit too small
  /// to be cut into pages; virtual memory otherwise.
  automatic,
  virtual_memory,  ///< address ranges that grow by mapping pages: the leanest
  slabs,           ///< cudaMalloc, which legacy IPC needs
};

struct DevicePoolOptions {
  /// Bounds reserved_bytes. Virtual memory comes in whole pages (2 MiB), so it rounds this down.
  std::size_t max_bytes = unlimited;
  std::size_t initial_bytes = 0;  ///< reserved at once
  /// Idle memory beyond this goes back to the driver, in the background.
  std::size_t max_idle_bytes = unlimited;
  int device = current_device;
  bool peer_access = false;  ///< lets kernels on every peer device reach the memory
  Backing backing = Backing::automatic;
};

/// A counted handle, safe to use from any thread. The pool lives until its last handle and its last
/// buffer are gone.
class DevicePool {
public:
  /// Makes a new pool.
  explicit DevicePool(const DevicePoolOptions& options);
  DevicePool() : DevicePool(DevicePoolOptions{}) {}
  explicit DevicePool(detail::NoOptions) : DevicePool() {}

  [[nodiscard]] static DevicePool default_pool(int device = current_device);

  /// A handle is never empty, so a move copies.
  DevicePool(const DevicePool& other) noexcept;
  DevicePool& operator=(DevicePool other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~DevicePool();

  /// Bare memory for adapters, with the rules of cudaMallocAsync and cudaFreeAsync: `stream` need
  /// only live for the call, and the caller orders the freeing stream after every use. Slower than
  /// a DeviceBuffer, and with none of its protection. Zero bytes is a null pointer.
  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream,
                               std::size_t alignment = detail::device_alignment) const;
  void deallocate(void* data, const Stream& stream) const noexcept;
  void deallocate(void* data, std::size_t /*bytes*/, const Stream& stream) const noexcept {
    deallocate(data, stream);
  }

  /// The same with the rules of cudaMalloc and cudaFree. The memory is ready for every stream, and
  /// is used again only after all that was queued on any device at its free. The free never waits;
  /// now and then an allocation does. Either free suits either allocation. A pointer that is not
  /// live goes to the error handler, and changes nothing.
  [[nodiscard]] void* allocate(std::size_t bytes) const;
  void deallocate(void* data) const noexcept;

  [[nodiscard]] PoolStats stats() const;
  void reset_peaks() const;

  /// Gives idle memory back until at most `keep_bytes` are reserved. Memory that queued work may
  /// still touch stays. It waits for the device only to free a slab, or if the pool cannot
  /// otherwise tell whether some free memory is idle.
  void trim(std::size_t keep_bytes = 0) const;

  struct SleepOptions {
    bool keep_contents = true;  ///< whether the live bytes are saved in host memory
  };
  /// Waits for the device, and gives all pages back to the driver. Every address stays, so buffers,
  /// views and graphs work again after wake. Until then buffers can be dropped, and any other call
  /// on them or allocation throws std::invalid_argument, as this does for a pool of slabs. No other
  /// thread may be queuing work on the pool's memory. If it throws, the pool is awake and whole.
  void sleep(const SleepOptions& options) const;
  void sleep() const { sleep({}); }
  /// Complete on return. If it throws, as OutOfMemory, the pool sleeps on and has lost nothing.
  void wake() const;
  [[nodiscard]] bool asleep() const noexcept;

  [[nodiscard]] int device() const noexcept;
  [[nodiscard]] Backing backing() const noexcept;  ///< never `automatic`

  friend bool operator==(const DevicePool&, const DevicePool&) = default;

private:
  friend class detail::DevicePoolState;
  explicit DevicePool(detail::DevicePoolState& state) noexcept;

  detail::DevicePoolState* state_;
};

}  // namespace gpubuf

#pragma GCC visibility pop
