#include "python/streams.hpp"

#include <bit>
#include <map>

#include "cuda/context.hpp"

namespace gpubuf::python {

Stream own_stream(int device) {
  thread_local std::map<int, Stream> streams;
  if (!streams.contains(device))
    streams.emplace(device, Stream::create({.device = device, .non_blocking = true}));
  return streams.at(device);
}

Stream stream_numbered(std::uintptr_t number, int device) {
  // A default stream is bound to the current device, which must not get a context for that.
  const detail::CallScope scope(detail::Context::of(device));
  return {std::bit_cast<cudaStream_t>(number)};
}

std::uintptr_t number_of(const Stream& stream) noexcept {
  return std::bit_cast<std::uintptr_t>(stream.get());
}

void wait_for_device(int device) {
  detail::Context& context = detail::Context::of(device);
  const detail::CallScope scope(context);
  context.barrier();
}

}  // namespace gpubuf::python
