// What two plug-ins pass each other.
#pragma once

#include <gpubuf/gpubuf.hpp>

struct PluginBuffers {
  gpubuf::DeviceBuffer<int> device;
  gpubuf::PinnedVector<int> pinned;
};

extern "C" {
[[gnu::visibility("default")]] PluginBuffers* make_buffers(std::size_t count);
[[gnu::visibility("default")]] void free_buffers(PluginBuffers* buffers);
}
