// One registration's worth of page-locked host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "cuda/context.hpp"

namespace gpubuf::detail {

/// Has no destructor: unpinning waits for the device, so its owner must choose the moment.
class PinnedRegion {
public:
  /// Nothing if the system has no more to give.
  static std::optional<PinnedRegion> pin(std::size_t bytes, Context& context);

  /// Waits for the device.
  void unpin() const;

  /// After the reset of the device that it was pinned under. False if the memory went with it.
  [[nodiscard]] bool pin_again(Context& context);

  /// A child of fork never gets the region itself: before Linux 5.9, the parent's next write would
  /// move it off the pages that the GPU has. This is a new mapping with its contents, or null.
  [[nodiscard]] void* copy_for_child() const noexcept;

  [[nodiscard]] std::uintptr_t address() const noexcept { return address_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] Context& context() const noexcept { return *context_; }

private:
  PinnedRegion(void* data, std::size_t size, Context& context, bool is_mapped) noexcept;

  std::uintptr_t address_;
  std::size_t size_;
  Context* context_;
  bool is_mapped_;  // by us and then registered, rather than from cudaHostAlloc
};

}  // namespace gpubuf::detail
