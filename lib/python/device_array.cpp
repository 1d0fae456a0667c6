#include "python/device_array.hpp"

#include <stdexcept>

#include "python/streams.hpp"

namespace gpubuf::python {

DeviceArray::DeviceArray(Layout layout, const DevicePool& pool)
    : layout_(std::move(layout)), pool_(pool), home_(own_stream(pool.device())) {
  const std::size_t size = layout_.size_bytes();
  bytes_ = borrow<std::byte>(pool_.allocate(size, home_), size, pool_.device());
}

DeviceArray::~DeviceArray() {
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
