#include "python/device_array.hpp"

#include <gpubuf/copy.hpp>
#include <stdexcept>

#include "python/streams.hpp"

namespace gpubuf::python {

DeviceArray::DeviceArray(Layout layout, std::span<const std::byte> contents, const DevicePool& pool)
    : layout_(std::move(layout)), pool_(pool), home_(own_stream(pool.device())) {
  void* const data = pool_.allocate(contents.size(), home_);
  try {
    bytes_ = borrow<std::byte>(static_cast<std::byte*>(data), contents.size());
    copy_sync(contents, bytes_, home_);
  } catch (...) {
    pool_.deallocate(data);
    throw;
  }
}

void DeviceArray::free() noexcept {
  is_exported_ ? pool_.deallocate(bytes_.data()) : pool_.deallocate(bytes_.data(), home_);
}

void DeviceArray::note_export() {
  if (pool_.asleep()) {
    throw std::invalid_argument("gpubuf: an array cannot be exported while its pool is asleep");
  }
  is_exported_ = true;
}

Stream DeviceArray::after_consumers() const {
  if (is_exported_) wait_for_device(device());
  return own_stream(device());
}

}  // namespace gpubuf::python
