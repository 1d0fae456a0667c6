// Launching a kernel on buffers, and giving one pinned host memory.
#pragma once

#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <gpubuf/detail/host_range.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/stream.hpp>
#include <initializer_list>
#include <memory>
#include <type_traits>
#include <utility>

namespace gpubuf {

namespace detail {

template <class N>
concept Count = std::integral<N> || std::is_enum_v<N>;

/// A dim3 that braces can make of any integers. One that does not fit makes the launch fail.
struct LaunchSize : dim3 {
  LaunchSize(dim3 size) noexcept : dim3(size) {}
  template <Count X, Count Y = int, Count Z = int>
  LaunchSize(X across, Y down = 1, Z deep = 1) noexcept : dim3(fit(across), fit(down), fit(deep)) {}

  static unsigned fit(Count auto number) noexcept {
    return std::in_range<unsigned>(+number) ? static_cast<unsigned>(number) : 0;
  }
};

}  // namespace detail

/// What stands between <<< and >>>, but for the stream. A size is an integer, a dim3 or {x, y, z}.
struct LaunchShape {
  template <std::integral Bytes = std::size_t>
  LaunchShape(detail::LaunchSize blocks, detail::LaunchSize threads, Bytes shared = 0) noexcept
      : grid(blocks), block(threads), shared_bytes(static_cast<std::size_t>(shared)) {}

  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
};

#pragma GCC visibility push(default)
namespace detail {

/// The memory behind a kernel's argument. Empty for one that is not a buffer.
struct ArgumentMemory {
  const void* data = nullptr;
  Ticket ticket;
};

struct Launch {
  const void* kernel;
  const LaunchShape& shape;
  void** arguments;
  /// Compiled with the caller, since only the caller's copy of the runtime knows the kernel.
  cudaError_t (*queue)(const Launch& launch, cudaStream_t stream);
};

void run_launch(const Launch& launch, std::initializer_list<ArgumentMemory> memory,
                const Stream& stream);

/// Throws unless the range is pinned or managed, or the device reaches all host memory.
Allocation map_host(const void* data, std::size_t bytes);

}  // namespace detail
#pragma GCC visibility pop

namespace detail {

/// Hidden, so that each module calls its own copy of the runtime.
[[gnu::visibility("hidden")]] inline cudaError_t queue_launch(const Launch& launch,
                                                              cudaStream_t stream) {
  const cudaError_t result = cudaLaunchKernel(launch.kernel, launch.shape.grid, launch.shape.block,
                                              launch.arguments, launch.shape.shared_bytes, stream);
  if (result != cudaSuccess) static_cast<void>(cudaGetLastError());
  return result;
}

/// A buffer or a view, pitched or not.
template <class A>
concept DeviceArgument = requires(A& argument) {
  BufferAccess::ticket(argument);
};

template <class A>
ArgumentMemory memory_of([[maybe_unused]] A& argument) noexcept {
  if constexpr (DeviceArgument<A>) {
    return {argument.data(), BufferAccess::ticket(argument)};
  } else {
    return {};
  }
}

/// The form of a buffer that suits the parameter.
template <class Parameter, DeviceArgument A>
auto form_for(A& buffer) {
  if constexpr (std::is_pointer_v<Parameter>) {
    return buffer.data();
  } else if constexpr (requires { Parameter::from_address(0); }) {
    return buffer.device_pointer();
  } else if constexpr (std::same_as<Parameter, cudaPitchedPtr>) {
    static_assert(
        !std::is_const_v<std::remove_pointer_t<decltype(buffer.data())>>,
        "A cudaPitchedPtr can be written through, so it needs a buffer that is not const.");
    return buffer.pitched_ptr();
  } else {
    return buffer.view();
  }
}

template <class Parameter, class A>
Parameter to_parameter(A&& argument) {
  if constexpr (DeviceArgument<A>) {
    using Form = decltype(form_for<Parameter>(argument));
    static_assert(std::convertible_to<Form, Parameter>,
                  "A buffer needs a parameter that is a view, a DevicePointer or a pointer of its "
                  "element type, and a const buffer needs one to const elements.");
    if constexpr (std::convertible_to<Form, Parameter>) return form_for<Parameter>(argument);
  } else {
    static_assert(std::convertible_to<A, Parameter>,
                  "An argument does not convert to the kernel's parameter. For pinned memory, pass "
                  "mapped_view(range); for a null pointer, nullptr.");
    if constexpr (std::convertible_to<A, Parameter>)
      return static_cast<Parameter>(std::forward<A>(argument));
  }
  __builtin_unreachable();
}

}  // namespace detail

/// Queues the kernel, and protects each buffer and view among the arguments as a copy would: none
/// needs use_on, on any stream or in a capture. Pointers, and views inside a struct, are not seen.
/// Throws CudaError if the launch fails, and std::invalid_argument for a view that has ended.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const LaunchShape& shape, const Stream& stream,
            Arguments&&... arguments) {
  static_assert(sizeof...(Parameters) == sizeof...(Arguments),
                "launch needs one argument for each parameter of the kernel.");
  if constexpr (sizeof...(Parameters) == sizeof...(Arguments)) {
    const std::initializer_list<detail::ArgumentMemory> memory{detail::memory_of(arguments)...};
    const auto run = [&](const Parameters&... values) {
      void* addresses[] = {const_cast<Parameters*>(std::addressof(values))..., nullptr};
      detail::run_launch(
          {reinterpret_cast<const void*>(kernel), shape, addresses, detail::queue_launch}, memory,
          stream);
    };
    run(detail::to_parameter<Parameters>(std::forward<Arguments>(arguments))...);
  }
}

/// Pinned host memory as the current device sees it, for a kernel that works on it in place. Memory
/// of a PinnedPool is protected like an owner's, and its free ends the view. Throws
/// std::invalid_argument for pageable memory.
template <detail::HostRange Range>
requires(std::is_lvalue_reference_v<Range> || std::ranges::borrowed_range<Range>)
    [[nodiscard]] DeviceView<detail::RangeElement<Range>> mapped_view(Range&& range) {
  using T = detail::RangeElement<Range>;
  const detail::Allocation mapped =
      detail::map_host(detail::range_data(range), detail::range_bytes(range));
  return DeviceView<T>(
      detail::Extent<T>{static_cast<T*>(mapped.data), detail::range_size(range), mapped.ticket});
}

}  // namespace gpubuf
