// error: uninitialized.*zeroed
#include <gpubuf/pinned_buffer.hpp>

using namespace gpubuf;

PinnedBuffer<float> staging(1000);
