// Allocation policies: where an owning buffer gets its memory, and how it gives it back.
#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <gpubuf/device_pool.hpp>
#include <gpubuf/stream.hpp>
#include <optional>

#pragma GCC visibility push(default)

namespace gpubuf {

/// `allocate` returns memory that is ready in the stream's order, aligned to 256 bytes, or throws.
/// `deallocate` frees in the stream's order. Neither is called with zero bytes, and the stream's
/// device is current in both. Buffers move without throwing, so a policy's move that throws ends
/// the program.
///
/// A policy may also have `bool try_resize(data, bytes, new_bytes, stream)`, which changes a
/// block's size where it lies, in the stream's order. If it returns false, `resize` copies.
template <class P>
concept AllocationPolicy = std::move_constructible<P> &&
    requires(P& policy, void* data, std::size_t bytes, const Stream& stream) {
  { policy.allocate(bytes, stream) } -> std::same_as<void*>;
  { policy.deallocate(data, bytes, stream) }
  noexcept;
};

/// The policy of buffers that do not own their memory.
struct NoDealloc {};

/// A DevicePool: the one given, or else the default pool of the stream's device.
class Pooled {
public:
  Pooled() noexcept = default;
  Pooled(const DevicePool& pool) noexcept : pool_(pool) {}

  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream) const;
  void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept;
  /// False unless `stream` is the one that allocated the block, and there is room.
  [[nodiscard]] bool try_resize(void* data, std::size_t bytes, std::size_t new_bytes,
                                const Stream& stream) const;

  /// Null for the default pool.
  [[nodiscard]] const DevicePool* pool() const noexcept { return pool_ ? &*pool_ : nullptr; }

private:
  std::optional<DevicePool> pool_;
};

/// cudaMallocAsync and cudaFreeAsync, on the given driver pool or else the device's current one.
/// A given pool must be on the stream's device; that is not checked.
class MallocAsync {
public:
  /// Optional in any policy: both calls may be made on a capturing stream, and become graph nodes.
  static constexpr bool makes_graph_nodes = true;

  MallocAsync() noexcept = default;
  MallocAsync(cudaMemPool_t pool) noexcept : pool_(pool) {}

  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream) const;
  void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept;

  [[nodiscard]] cudaMemPool_t pool() const noexcept { return pool_; }

private:
  cudaMemPool_t pool_ = nullptr;
};

/// cudaMalloc and cudaFree. Freeing waits for the whole device.
struct Malloc {
  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream) const;
  void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept;
};

}  // namespace gpubuf

#pragma GCC visibility pop
