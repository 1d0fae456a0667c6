#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1

#include "modes.hpp"

gpubuf::DeviceBuffer<unsigned char> make_in_per_thread_mode(int byte) {
  return make_on_stream_zero(byte);
}
