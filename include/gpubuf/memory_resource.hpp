// Pools as memory resources, and CCCL's resources as allocation policies.
//
// CCCL renamed the members of a resource in 3.1. Both sets are offered and both are accepted.
#pragma once

// Until 3.2, CCCL's headers are empty without this.
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cuda/memory_resource>
#include <gpubuf/detail/cccl_free.hpp>
#include <gpubuf/detail/rmm_errors.hpp>
#include <gpubuf/device_pool.hpp>
#include <gpubuf/error.hpp>
#include <gpubuf/pinned_pool.hpp>
#include <memory_resource>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace gpubuf {

/// A DevicePool as a CCCL resource: a copyable handle that keeps the pool alive. The rules are
/// those of DevicePool::allocate.
///
/// In a program that uses RMM, a size that cannot be had is an rmm::out_of_memory, and an alignment
/// that is no power of two an rmm::bad_alloc. Each has gpubuf's own exception nested in it.
class PoolResource {
public:
#if CCCL_VERSION >= 3002000
  using default_queries = cuda::mr::properties_list<cuda::mr::device_accessible>;
#endif

  explicit PoolResource(const DevicePool& pool = DevicePool::default_pool()) : pool_(pool) {}

  /// A resource is never empty, so a move copies.
  PoolResource(const PoolResource&) noexcept = default;
  PoolResource& operator=(const PoolResource&) noexcept = default;
  ~PoolResource() = default;

  [[nodiscard]] void* allocate(cuda::stream_ref stream, std::size_t bytes,
                               std::size_t alignment = detail::device_alignment) const {
    return for_rmm(alignment, [&] { return pool_.allocate(bytes, stream.get(), alignment); });
  }
  void deallocate(cuda::stream_ref stream, void* data, std::size_t bytes,
                  std::size_t /*alignment*/ = detail::device_alignment) const noexcept {
    detail::deallocate_on_handle(pool_, data, bytes, stream.get());
  }

  /// The memory is ready for every stream on return.
  [[nodiscard]] void* allocate_sync(std::size_t bytes,
                                    std::size_t alignment = detail::device_alignment) const {
    return for_rmm(alignment, [&] {
      return detail::allocate_for_all_streams(pool_, bytes, alignment, nullptr);
    });
  }
  /// As after cudaFree, the memory is used again only after the work that any stream has queued.
  void deallocate_sync(void* data, std::size_t /*bytes*/,
                       std::size_t /*alignment*/ = detail::device_alignment) const noexcept {
    pool_.deallocate(data);
  }

  // The same four, as CCCL 3.0 names them.
  [[nodiscard]] void* allocate_async(std::size_t bytes, std::size_t alignment,
                                     cuda::stream_ref stream) const {
    return allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* data, std::size_t bytes, std::size_t alignment,
                        cuda::stream_ref stream) const noexcept {
    deallocate(stream, data, bytes, alignment);
  }
  [[nodiscard]] void* allocate(std::size_t bytes,
                               std::size_t alignment = detail::device_alignment) const {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* data, std::size_t bytes,
                  std::size_t alignment = detail::device_alignment) const noexcept {
    deallocate_sync(data, bytes, alignment);
  }

  [[nodiscard]] const DevicePool& pool() const noexcept { return pool_; }

  friend bool operator==(const PoolResource& a, const PoolResource& b) noexcept {
    return a.pool_ == b.pool_;
  }
  friend constexpr void get_property(const PoolResource&, cuda::mr::device_accessible) noexcept {}

private:
  template <std::invocable Allocate>
  static void* for_rmm(std::size_t alignment, Allocate allocate) {
    try {
      return allocate();
    } catch (OutOfMemory& error) {
      detail::rethrow_for_rmm(detail::RmmError::out_of_memory, error);
    } catch (std::length_error& error) {
      detail::rethrow_for_rmm(detail::RmmError::out_of_memory, error);
    } catch (std::invalid_argument& error) {
      if (std::has_single_bit(alignment)) throw;
      detail::rethrow_for_rmm(detail::RmmError::bad_alloc, error);
    }
  }

  DevicePool pool_;
};

namespace detail {

template <class R>
concept TakesStreamFirst = requires(R& resource, cuda::stream_ref stream, void* data,
                                    std::size_t size) {
  { resource.allocate(stream, size, size) } -> std::same_as<void*>;
  resource.deallocate(stream, data, size, size);
};

template <class R>
concept TakesStreamLast = requires(R& resource, cuda::stream_ref stream, void* data,
                                   std::size_t size) {
  { resource.allocate_async(size, size, stream) } -> std::same_as<void*>;
  resource.deallocate_async(data, size, size, stream);
};

}  // namespace detail

/// A stream-ordered CCCL resource of device memory, or a resource_ref to one.
template <class R>
concept DeviceResource = cuda::has_property<R, cuda::mr::device_accessible> &&
    (detail::TakesStreamFirst<R> || detail::TakesStreamLast<R>);

/// An allocation policy that holds a resource by value. What a resource_ref points to must live
/// until its buffers are gone and drain() has returned.
template <DeviceResource Resource>
class ResourcePolicy {
public:
  ResourcePolicy() noexcept requires std::is_nothrow_default_constructible_v<Resource>
      : resource_() {}
  ResourcePolicy(Resource resource) noexcept : resource_(std::move(resource)) {}

  // A policy must move without throwing, which not every resource declares.
  ResourcePolicy(ResourcePolicy&& other) noexcept : resource_(std::move(other.resource_)) {}
  ResourcePolicy(const ResourcePolicy&) = default;
  ResourcePolicy& operator=(const ResourcePolicy&) = default;
  ~ResourcePolicy() = default;

  [[nodiscard]] void* allocate(std::size_t bytes, const Stream& stream) {
    const cuda::stream_ref order(stream.get());
    if constexpr (detail::TakesStreamFirst<Resource>) {
      return resource_.allocate(order, bytes, detail::device_alignment);
    } else {
      return resource_.allocate_async(bytes, detail::device_alignment, order);
    }
  }
  void deallocate(void* data, std::size_t bytes, const Stream& stream) noexcept {
    const cuda::stream_ref order(stream.get());
    if constexpr (detail::TakesStreamFirst<Resource>) {
      resource_.deallocate(order, data, bytes, detail::device_alignment);
    } else {
      resource_.deallocate_async(data, bytes, detail::device_alignment, order);
    }
  }

  [[nodiscard]] const Resource& resource() const noexcept { return resource_; }

private:
  [[no_unique_address]] Resource resource_;
};

/// A PinnedPool for std::pmr containers, which it must outlive.
class PinnedResource final : public std::pmr::memory_resource {
public:
  explicit PinnedResource(const PinnedPool& pool = PinnedPool::default_pool()) noexcept
      : pool_(pool) {}

  [[nodiscard]] const PinnedPool& pool() const noexcept { return pool_; }

private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    return pool_.allocate(std::max<std::size_t>(bytes, 1), alignment);  // null is not allowed
  }
  void do_deallocate(void* data, std::size_t, std::size_t) override { pool_.deallocate(data); }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    const auto* const pinned = dynamic_cast<const PinnedResource*>(&other);
    return pinned != nullptr && pinned->pool_ == pool_;
  }

  PinnedPool pool_;
};

}  // namespace gpubuf
