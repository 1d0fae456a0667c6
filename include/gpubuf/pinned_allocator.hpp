// A standard allocator over a PinnedPool.
#pragma once

#include <cstddef>
#include <gpubuf/detail/checks.hpp>
#include <gpubuf/pinned_pool.hpp>
#include <type_traits>
#include <vector>

namespace gpubuf {

/// Two allocators are equal if they share a pool. The pool follows a container's contents through
/// assignment and swap.
template <class T>
class PinnedAllocator {
public:
  using value_type = T;
  using propagate_on_container_copy_assignment = std::true_type;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;
  using is_always_equal = std::false_type;

  template <class U>
  struct rebind {
    using other = PinnedAllocator<U>;
  };

  PinnedAllocator() noexcept = default;
  PinnedAllocator(const PinnedPool& pool) noexcept : pool_(pool) {}
  template <class U>
  PinnedAllocator(const PinnedAllocator<U>& other) noexcept : pool_(other.pool()) {}

  [[nodiscard]] T* allocate(std::size_t count) const {
    return static_cast<T*>(pool_.allocate(detail::byte_size(count, sizeof(T)), alignof(T)));
  }
  void deallocate(T* data, std::size_t) const noexcept { pool_.deallocate(data); }

  [[nodiscard]] const PinnedPool& pool() const noexcept { return pool_; }

  template <class U>
  bool operator==(const PinnedAllocator<U>& other) const noexcept {
    return pool_ == other.pool();
  }

private:
  PinnedPool pool_ = PinnedPool::default_pool();
};

template <class T>
using PinnedVector = std::vector<T, PinnedAllocator<T>>;

}  // namespace gpubuf
