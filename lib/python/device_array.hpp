// An array in a pool, which other libraries may use on any stream.
#pragma once

#include <atomic>
#include <gpubuf/device_pool.hpp>
#include <gpubuf/device_view.hpp>

#include "python/layout.hpp"

namespace gpubuf::python {

/// Held by a shared_ptr, which its exports share. It is used and destroyed on any thread, with the
/// GIL or without.
class DeviceArray {
public:
  /// Its maker fills it on own_stream, and waits, so that no consumer has anything to wait for.
  DeviceArray(Layout layout, const DevicePool& pool);
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray();

  /// From now on its uses are unknown: DLPack names one stream, but a consumer is not bound to it.
  void note_export();

  /// A stream of this thread, once all that consumers have queued is done.
  [[nodiscard]] Stream after_consumers() const;

  [[nodiscard]] const Layout& layout() const noexcept { return layout_; }
  [[nodiscard]] DeviceView<std::byte> bytes() const noexcept { return bytes_; }
  [[nodiscard]] const DevicePool& pool() const noexcept { return pool_; }
  [[nodiscard]] int device() const noexcept { return pool_.device(); }

private:
  Layout layout_;
  DevicePool pool_;
  Stream home_;
  DeviceView<std::byte> bytes_;
  std::atomic<bool> is_exported_ = false;
};

}  // namespace gpubuf::python
