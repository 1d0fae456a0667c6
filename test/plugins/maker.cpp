#include "buffers.hpp"

PluginBuffers* make_buffers(std::size_t count) {
  gpubuf::PinnedVector<int> pinned(count, 1);
  return new PluginBuffers{gpubuf::to_device_async(pinned, gpubuf::Stream::create()),
                           std::move(pinned)};
}
