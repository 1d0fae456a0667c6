#include "buffers.hpp"

void free_buffers(PluginBuffers* buffers) { delete buffers; }
