// A supply of objects that are never destroyed, only used again.
#pragma once

#include <algorithm>
#include <concepts>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "base/host_memory.hpp"
#include "base/spin.hpp"

namespace gpubuf::detail {

template <class T>
class Recycler {
public:
  T& take() {
    T* object = nullptr;
    take(std::span(&object, 1));
    return *object;
  }

  /// Fills all of `objects`, with neighbours in memory where it can, or throws.
  void take(std::span<T*> objects) {
    const std::lock_guard lock(lock_);
    while (spare_.size() < objects.size()) grow();
    for (T*& object : objects) {
      object = spare_.back();
      spare_.pop_back();
    }
  }

  void give(T& object) noexcept {
    T* const one = &object;
    give(std::span(&one, 1));
  }

  template <class Base>
  void give(std::span<Base* const> objects) noexcept {
    const std::lock_guard lock(lock_);
    for (Base* const object : objects) spare_.push_back(static_cast<T*>(object));
  }

  /// Every object that has been made, taken or not. Other threads may be using them.
  template <std::invocable<T&> Visit>
  void for_each(Visit visit) {
    std::unique_lock lock(lock_);
    const std::vector<std::span<T>> slabs = slabs_;
    lock.unlock();
    for (const std::span<T> slab : slabs) std::ranges::for_each(slab, visit);
  }

private:
  // Large slabs get huge pages, which keeps a million live blocks from missing the TLB.
  static constexpr std::size_t smallest_slab = 256;
  static constexpr std::size_t largest_slab = 2 * huge_page_bytes / sizeof(T);

  void grow() {
    const std::size_t count = std::clamp(made_, smallest_slab, largest_slab);
    if (spare_.capacity() < made_ + count) spare_.reserve(2 * (made_ + count));  // give cannot fail
    slabs_.reserve(slabs_.size() + 1);
    T* const slab = static_cast<T*>(allocate_host(count * sizeof(T), alignof(T)));
    std::uninitialized_default_construct_n(slab, count);
    slabs_.emplace_back(slab, count);
    for (std::size_t i = count; i-- != 0;) spare_.push_back(slab + i);
    made_ += count;
  }

  SpinLock<LockRank::innermost_spin> lock_;
  std::vector<T*> spare_;
  std::vector<std::span<T>> slabs_;
  std::size_t made_ = 0;
};

}  // namespace gpubuf::detail
