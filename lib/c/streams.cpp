// The C interface to streams.
#include <algorithm>
#include <climits>

#include "c/handles.hpp"

using namespace gpubuf;
using namespace gpubuf::detail;

static_assert(GPUBUF_CURRENT_DEVICE == current_device);

gpubuf_status gpubuf_stream_create(int device, const gpubuf_stream_options* options,
                                   gpubuf_stream** stream) {
  return make_handle(stream, "stream", [&] {
    const gpubuf_stream_options known = read_options(options);
    const auto priority = std::clamp<std::int64_t>(known.priority, INT_MIN, INT_MAX);
    return Stream::create({device, static_cast<int>(priority), known.non_blocking != 0});
  });
}

gpubuf_status gpubuf_stream_borrow(cudaStream_t raw, gpubuf_stream** stream) {
  return make_handle(stream, "stream", [&] {
    check_address(raw, 0, "raw");
    return Stream(raw, ZeroStream::legacy);
  });
}

gpubuf_status gpubuf_stream_release(gpubuf_stream* stream) {
  return release_handle(stream, "stream");
}

gpubuf_status gpubuf_stream_get(gpubuf_stream* stream, cudaStream_t* raw) {
  return status_of([&] { required(raw, "raw") = object_of(stream, "stream").get(); });
}

gpubuf_status gpubuf_stream_wait(gpubuf_stream* stream, gpubuf_stream* other) {
  return status_of([&] { object_of(stream, "stream").wait(object_of(other, "other")); });
}

gpubuf_status gpubuf_stream_synchronize(gpubuf_stream* stream) {
  return status_of([&] { object_of(stream, "stream").synchronize(); });
}
