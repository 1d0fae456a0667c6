// An array in a pool, and the streams of the libraries that it has been exported to.
#pragma once

#include <gpubuf/device_buffer.hpp>
#include <gpubuf/device_pool.hpp>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "python/layout.hpp"

namespace gpubuf::python {

/// Held by a shared_ptr, which its exports share. It is used and destroyed on any thread, with the
/// GIL or without.
class DeviceArray {
public:
  /// The copy is complete on return, so no consumer has anything to wait for.
  DeviceArray(Layout layout, std::span<const std::byte> contents, const DevicePool& pool);
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray();

  /// Keeps the memory from being reused under work on that stream, numbered as in DLPack.
  void add_consumer(std::intptr_t stream);

  /// A stream of this thread that follows all that consumers have queued. It may block.
  [[nodiscard]] Stream after_consumers() const;

  [[nodiscard]] const Layout& layout() const noexcept { return layout_; }
  [[nodiscard]] const DeviceBuffer<std::byte>& buffer() const noexcept { return buffer_; }
  [[nodiscard]] int device() const noexcept { return pool_.device(); }

private:
  struct Consumers {
    std::vector<Stream> default_streams;
    /// Any other stream is known only by a number, and Python may destroy it at any time. So it is
    /// never touched, and a wait for the whole device stands in for it.
    bool others = false;
  };

  void free_once_device_is_done();

  Layout layout_;
  DevicePool pool_;
  DeviceBuffer<std::byte> buffer_;
  mutable std::mutex mutex_;  // guards consumers_
  Consumers consumers_;
};

}  // namespace gpubuf::python
