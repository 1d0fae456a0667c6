// A fixed-size array in pinned host memory.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstring>
#include <gpubuf/detail/checks.hpp>
#include <gpubuf/detail/host_range.hpp>
#include <gpubuf/pinned_allocator.hpp>
#include <gpubuf/pinned_pool.hpp>
#include <initializer_list>
#include <utility>

namespace gpubuf {

/// A move-only host range. Unlike a PinnedVector, it can be left uninitialised.
template <detail::Element T>
class PinnedBuffer {
  static_assert(!std::is_const_v<T>, "Write const PinnedBuffer<T>, not PinnedBuffer<const T>.");

public:
  using value_type = T;

  PinnedBuffer() noexcept = default;
  /// A mistake: it would not say what the elements are.
  template <std::integral N, class... Rest>
  explicit PinnedBuffer(N, const Rest&...) {
    static_assert(detail::never<N>, "Write PinnedBuffer<T>::uninitialized(n) or ::zeroed(n).");
  }

  [[nodiscard]] static PinnedBuffer uninitialized(
      std::size_t count, const PinnedPool& pool = PinnedPool::default_pool()) {
    return PinnedBuffer(pool, count);
  }
  [[nodiscard]] static PinnedBuffer zeroed(std::size_t count,
                                           const PinnedPool& pool = PinnedPool::default_pool()) {
    PinnedBuffer result(pool, count);
    if (count != 0) std::memset(static_cast<void*>(result.data_), 0, result.size_bytes());
    return result;
  }
  template <detail::HostRangeOf<T> R>
  [[nodiscard]] static PinnedBuffer from(R&& range,
                                         const PinnedPool& pool = PinnedPool::default_pool()) {
    const void* const source = detail::range_data(range);
    const std::size_t bytes = detail::range_bytes(range);
    detail::check_array(source, bytes, sizeof(T), 1);
    if (bytes != 0) detail::check_host_memory(source, bytes);
    PinnedBuffer result(pool, bytes / sizeof(T));
    if (bytes != 0) std::memcpy(static_cast<void*>(result.data_), source, bytes);
    return result;
  }
  [[nodiscard]] static PinnedBuffer from(std::initializer_list<T> values,
                                         const PinnedPool& pool = PinnedPool::default_pool()) {
    return from<std::initializer_list<T>&>(values, pool);
  }

  PinnedBuffer(PinnedBuffer&& other) noexcept { swap(other); }
  PinnedBuffer& operator=(PinnedBuffer&& other) noexcept {
    PinnedBuffer(std::move(other)).swap(*this);
    return *this;
  }
  ~PinnedBuffer() { allocator_.deallocate(data_, size_); }

  void swap(PinnedBuffer& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }
  friend void swap(PinnedBuffer& a, PinnedBuffer& b) noexcept { a.swap(b); }
  void reset() noexcept { PinnedBuffer().swap(*this); }

  [[nodiscard]] T* data() noexcept { return data_; }
  [[nodiscard]] const T* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size_ * sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  [[nodiscard]] T* begin() noexcept { return data_; }
  [[nodiscard]] const T* begin() const noexcept { return data_; }
  [[nodiscard]] T* end() noexcept { return data_ + size_; }
  [[nodiscard]] const T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t index) noexcept { return data_[index]; }
  const T& operator[](std::size_t index) const noexcept { return data_[index]; }

private:
  PinnedBuffer(const PinnedPool& pool, std::size_t count)
      : allocator_(pool), data_(allocator_.allocate(count)), size_(count) {}

  PinnedAllocator<T> allocator_;
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace gpubuf
