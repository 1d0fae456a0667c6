// Thrust on a DevicePool, and buffers as cuda::std::span.
#pragma once

#include <thrust/device_ptr.h>
#include <thrust/device_reference.h>
#include <thrust/system/cuda/execution_policy.h>

#include <algorithm>
#include <cstddef>
#include <cuda/std/span>
#include <gpubuf/detail/cccl_free.hpp>
#include <gpubuf/detail/cccl_scratch.hpp>
#include <gpubuf/detail/operand.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/device_pool.hpp>
#include <type_traits>
#include <utility>

namespace gpubuf {

namespace detail {

/// Thrust asks it at the end of each algorithm whether to wait for the stream.
template <class Derived>
struct WaitsUnlessCaptured : thrust::cuda_cub::execute_on_stream_base<Derived> {
  friend __host__ __device__ bool must_perform_optional_stream_synchronization(
      [[maybe_unused]] const WaitsUnlessCaptured& policy) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
#ifndef __CUDA_ARCH__
    static_cast<void>(cudaStreamIsCapturing(get_stream(policy), &status));  // the wait reports it
#endif
    return status == cudaStreamCaptureStatusNone;
  }
};

}  // namespace detail

/// Runs a Thrust algorithm on `stream`, with its scratch from `pool`. As with thrust::cuda::par,
/// the algorithm has run when it returns, except in a graph capture.
[[nodiscard]] inline auto thrust_policy(const Stream& stream, const DevicePool& pool) {
  const thrust::detail::allocator_aware_execution_policy<detail::WaitsUnlessCaptured> par;
  return par(detail::ScratchAllocator{pool, stream}).on(stream.get());
}

/// As with par_nosync, an algorithm waits for the stream only to return a result to the host.
[[nodiscard]] inline auto thrust_policy_nosync(const Stream& stream, const DevicePool& pool) {
  return thrust::cuda::par_nosync(detail::ScratchAllocator{pool, stream}).on(stream.get());
}

/// With the default pool of the stream's device.
[[nodiscard]] inline auto thrust_policy(const Stream& stream) {
  return thrust_policy(stream, DevicePool::default_pool(stream.device()));
}
[[nodiscard]] inline auto thrust_policy_nosync(const Stream& stream) {
  return thrust_policy_nosync(stream, DevicePool::default_pool(stream.device()));
}

/// For thrust::device_vector. As with Thrust's own allocator, freed memory is used again only after
/// the work that any stream had queued.
template <class T>
class ThrustAllocator {
public:
  using value_type = T;
  using pointer = thrust::device_ptr<T>;
  using const_pointer = thrust::device_ptr<const T>;
  using reference = thrust::device_reference<T>;
  using const_reference = thrust::device_reference<const T>;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;
  using propagate_on_container_move_assignment = thrust::detail::true_type;
  using propagate_on_container_swap = thrust::detail::true_type;

  template <class U>
  struct rebind {
    using other = ThrustAllocator<U>;
  };

  /// The default stream and the default pool of the current device.
  ThrustAllocator() : ThrustAllocator(Stream(cudaStream_t{})) {}
  explicit ThrustAllocator(const Stream& stream)
      : ThrustAllocator(stream, DevicePool::default_pool(stream.device())) {}
  ThrustAllocator(const Stream& stream, const DevicePool& pool) noexcept : bytes_{pool, stream} {}
  template <class U>
  ThrustAllocator(const ThrustAllocator<U>& other) noexcept
      : ThrustAllocator(other.stream(), other.pool()) {}

  /// With the rules of cudaMalloc and cudaFree, since a vector works on the default stream.
  [[nodiscard]] pointer allocate(std::size_t count) const {
    return pointer(static_cast<T*>(detail::allocate_for_all_streams(
        pool(), detail::byte_size(count, sizeof(T)), std::max(alignof(T), detail::device_alignment),
        &stream())));
  }
  void deallocate(pointer data, std::size_t /*count*/) const noexcept {
    detail::deallocate_after_all_work(pool(), data.get(), stream());
  }

  [[nodiscard]] const Stream& stream() const noexcept { return bytes_.stream(); }
  [[nodiscard]] const DevicePool& pool() const noexcept { return bytes_.pool(); }

  friend bool operator==(const ThrustAllocator& a, const ThrustAllocator& b) noexcept {
    return a.bytes_ == b.bytes_;
  }

private:
  detail::ScratchAllocator bytes_;
};

/// A span protects nothing, and host code must not read through it. A temporary owner gives none.
template <DeviceRange Buffer>
requires detail::Lasting<Buffer>
[[nodiscard]] __host__ __device__ auto as_span(Buffer&& buffer) noexcept {
  return cuda::std::span<std::remove_pointer_t<decltype(buffer.data())>>(buffer.data(),
                                                                         buffer.size());
}

/// Iterators for Thrust's algorithms. Like a span, they protect nothing.
template <DeviceRange Buffer>
requires detail::Lasting<Buffer>
[[nodiscard]] auto device_begin(Buffer&& buffer) noexcept {
  return thrust::device_pointer_cast(buffer.data());
}
template <DeviceRange Buffer>
requires detail::Lasting<Buffer>
[[nodiscard]] auto device_end(Buffer&& buffer) noexcept {
  return thrust::device_pointer_cast(buffer.data() + buffer.size());
}

}  // namespace gpubuf
