// A std::vector for downloads: ordinary memory that is not zeroed first.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/detail/checks.hpp>
#include <gpubuf/detail/host_memory.hpp>
#include <new>
#include <utility>
#include <vector>

namespace gpubuf {

/// Leaves elements uninitialised unless it is given a value for them.
template <class T>
struct HostAllocator {
  using value_type = T;

  template <class U>
  struct rebind {
    using other = HostAllocator<U>;
  };

  HostAllocator() noexcept = default;
  template <class U>
  HostAllocator(const HostAllocator<U>&) noexcept {}

  [[nodiscard]] T* allocate(std::size_t count) const {
    return static_cast<T*>(detail::allocate_host(detail::byte_size(count, sizeof(T)), alignof(T)));
  }
  void deallocate(T* data, std::size_t count) const noexcept {
    detail::free_host(data, count * sizeof(T), alignof(T));
  }

  /// A buffer's element type may have no default constructor, and needs none to be copied into.
  template <class U>
  void construct(U* element) const {
    if constexpr (std::is_default_constructible_v<U> || !detail::Element<U>) {
      ::new (static_cast<void*>(element)) U;
    }
  }

  template <class U>
  bool operator==(const HostAllocator<U>&) const noexcept {
    return true;
  }
};

/// A std::vector with that allocator. It converts to an ordinary one, by a copy.
template <class T>
class HostVector : public std::vector<T, HostAllocator<T>> {
  using Base = std::vector<T, HostAllocator<T>>;

public:
  using Base::Base;
  HostVector() = default;
  HostVector(Base other) noexcept : Base(std::move(other)) {}

  operator std::vector<T>() const { return std::vector<T>(this->begin(), this->end()); }
};

/// Compares with a vector of any other allocator, either way round.
template <std::equality_comparable T, class Allocator>
requires(!std::same_as<Allocator, HostAllocator<T>>) bool operator==(
    const std::vector<T, HostAllocator<T>>& a, const std::vector<T, Allocator>& b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!(a[i] == b[i])) return false;
  }
  return true;
}

}  // namespace gpubuf
