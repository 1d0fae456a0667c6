// All three kinds of DeviceBuffer.
#pragma once

#include <gpubuf/device_view.hpp>
#include <gpubuf/owning_buffer.hpp>
#include <gpubuf/shared_buffer.hpp>
#include <type_traits>

namespace gpubuf {

namespace detail {

template <class B>
inline constexpr bool is_device_buffer = false;

template <class T, OwnershipPolicy Ownership, class Dealloc>
inline constexpr bool is_device_buffer<DeviceBuffer<T, Ownership, Dealloc>> = true;

}  // namespace detail

/// An owner, a view or a shared buffer, or a reference to one.
template <class B>
concept DeviceRange = detail::is_device_buffer<std::remove_cvref_t<B>>;

}  // namespace gpubuf
