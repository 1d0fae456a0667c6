// Ownership policies, and which allocation policies go with them.
#pragma once

#include <concepts>
#include <gpubuf/detail/checks.hpp>
#include <gpubuf/policies.hpp>
#include <type_traits>

namespace gpubuf {

struct Owning {};    ///< move-only; frees through its allocation policy
struct Borrowed {};  ///< trivially copyable; the kernel argument
struct Foreign {};   ///< copyable; keeps an owner of any type alive

template <class O>
concept OwnershipPolicy =
    std::same_as<O, Owning> || std::same_as<O, Borrowed> || std::same_as<O, Foreign>;

/// The three valid forms are specialisations, in owning_buffer.hpp, device_view.hpp and
/// shared_buffer.hpp. This one only says what is wrong.
template <class T, OwnershipPolicy Ownership = Owning,
          class Dealloc = std::conditional_t<std::same_as<Ownership, Owning>, Pooled, NoDealloc>>
class DeviceBuffer {
  static_assert(detail::Element<T>,
                "The element type of a DeviceBuffer must be trivially copyable. If a copy "
                "of its bytes is a valid copy, specialise gpubuf::is_device_copyable<T> as true.");
  static_assert(!std::same_as<Ownership, Owning> || AllocationPolicy<Dealloc>,
                "An Owning buffer needs Pooled, MallocAsync, Malloc or a movable policy "
                "with `void* allocate(std::size_t, const Stream&)` and "
                "`void deallocate(void*, std::size_t, const Stream&) noexcept`.");
  static_assert(std::same_as<Ownership, Owning> || std::same_as<Dealloc, NoDealloc>,
                "A Borrowed or Foreign buffer frees nothing, so its policy must be NoDealloc.");
};

template <class T>
using DeviceView = DeviceBuffer<T, Borrowed, NoDealloc>;

template <class T>
using SharedBuffer = DeviceBuffer<T, Foreign, NoDealloc>;

}  // namespace gpubuf
