#include "python/device_array.hpp"

#include <algorithm>
#include <gpubuf/copy.hpp>
#include <stdexcept>

#include "base/process.hpp"
#include "base/report.hpp"
#include "base/text.hpp"
#include "order/deferred.hpp"
#include "pool/device_pool_state.hpp"
#include "python/streams.hpp"

namespace gpubuf::python {

using namespace detail;

DeviceArray::DeviceArray(Layout layout, std::span<const std::byte> contents, const DevicePool& pool)
    : layout_(std::move(layout)),
      pool_(pool),
      buffer_(contents.size(), own_stream(pool.device()), pool) {
  copy_sync(contents, buffer_, own_stream(pool.device()));
}

DeviceArray::~DeviceArray() {
  if (!consumers_.others || buffer_.empty() || !running()) return;
  retry_or_report([&] { free_once_device_is_done(); });
}

void DeviceArray::free_once_device_is_done() {
  DevicePoolState& pool = DevicePoolState::of(pool_);
  Prerequisites device_is_done;
  device_is_done.late.push_back({&pool.context(), {}});
  // A request that finds the pool or the device full waits for these bytes.
  const auto at_limit = pool.deferred().add(buffer_.size());
  const auto on_device = DeviceShare::of(pool.context()).deferred().add(buffer_.size());
  // If defer throws, the memory is leaked, which is safer than to free it.
  auto* const buffer = new DeviceBuffer<std::byte>(std::move(buffer_));
  defer(std::move(device_is_done), [buffer, at_limit, on_device] { delete buffer; });
}

void DeviceArray::add_consumer(std::intptr_t stream) {
  constexpr std::intptr_t unnamed = -1, per_thread = 2;
  if (stream < unnamed) {
    throw std::invalid_argument(formatted("gpubuf: {} is not the number of a CUDA stream", stream));
  }
  if (pool_.asleep()) {
    throw std::invalid_argument("gpubuf: an array cannot be exported while its pool is asleep");
  }
  if (stream == unnamed || stream > per_thread) {
    const std::lock_guard lock(mutex_);
    consumers_.others = true;
    return;
  }
  const Stream consumer = stream_numbered(static_cast<std::uintptr_t>(stream), device());
  buffer_.use_on(consumer);
  const std::lock_guard lock(mutex_);
  std::vector<Stream>& known = consumers_.default_streams;
  if (std::ranges::find(known, consumer) == known.end()) known.push_back(consumer);
}

Stream DeviceArray::after_consumers() const {
  Stream stream = own_stream(device());
  std::unique_lock lock(mutex_);
  const Consumers consumers = consumers_;
  lock.unlock();
  if (consumers.others) wait_for_device(device());
  for (const Stream& consumer : consumers.default_streams) stream.wait(consumer);
  return stream;
}

}  // namespace gpubuf::python
