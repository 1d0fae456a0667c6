// The C interface to streams, device buffers and pinned buffers.
#include <climits>

#include "base/text.hpp"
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

gpubuf_status gpubuf_buffer_create(gpubuf_pool* pool, size_t bytes, gpubuf_stream* stream,
                                   gpubuf_buffer** buffer) {
  return make_handle(buffer, "buffer", [&] {
    return OwnedOrBorrowed{.owned{bytes, object_of(stream, "stream"), object_of(pool, "pool")}};
  });
}

gpubuf_status gpubuf_buffer_borrow(void* data, size_t bytes, gpubuf_buffer** buffer) {
  return make_handle(buffer, "buffer", [&] {
    check_address(data, bytes, "data");
    return OwnedOrBorrowed{.borrowed = borrow<std::byte>(data, bytes)};
  });
}

gpubuf_status gpubuf_buffer_release(gpubuf_buffer* buffer) {
  return release_handle(buffer, "buffer");
}

gpubuf_status gpubuf_buffer_data(gpubuf_buffer* buffer, void** data) {
  return status_of([&] { required(data, "data") = object_of(buffer, "buffer").view().data(); });
}

gpubuf_status gpubuf_buffer_size(gpubuf_buffer* buffer, size_t* bytes) {
  return status_of([&] { required(bytes, "bytes") = object_of(buffer, "buffer").view().size(); });
}

gpubuf_status gpubuf_buffer_resize(gpubuf_buffer* buffer, size_t bytes) {
  return status_of([&] {
    OwnedOrBorrowed& memory = object_of(buffer, "buffer");
    refuse_if(!memory.is_owned(), "borrowed memory cannot be resized");
    memory.owned.resize(bytes);
  });
}

gpubuf_status gpubuf_buffer_use_on(gpubuf_buffer* buffer, gpubuf_stream* stream) {
  return status_of([&] { object_of(buffer, "buffer").view().use_on(object_of(stream, "stream")); });
}

gpubuf_status gpubuf_buffer_done_on(gpubuf_buffer* buffer, gpubuf_stream* stream) {
  return status_of(
      [&] { object_of(buffer, "buffer").view().done_on(object_of(stream, "stream")); });
}

gpubuf_status gpubuf_pinned_buffer_create(gpubuf_pinned_pool* pool, size_t bytes,
                                          gpubuf_pinned_buffer** buffer) {
  return make_handle(buffer, "buffer", [&] {
    return PinnedBuffer<std::byte>::uninitialized(bytes, object_of(pool, "pool"));
  });
}

gpubuf_status gpubuf_pinned_buffer_release(gpubuf_pinned_buffer* buffer) {
  return release_handle(buffer, "buffer");
}

gpubuf_status gpubuf_pinned_buffer_data(gpubuf_pinned_buffer* buffer, void** data) {
  return status_of([&] { required(data, "data") = object_of(buffer, "buffer").data(); });
}

gpubuf_status gpubuf_pinned_buffer_size(gpubuf_pinned_buffer* buffer, size_t* bytes) {
  return status_of([&] { required(bytes, "bytes") = object_of(buffer, "buffer").size(); });
}

gpubuf_status gpubuf_pinned_buffer_use_on(gpubuf_pinned_buffer* buffer, gpubuf_stream* stream) {
  return status_of([&] { use_on(object_of(buffer, "buffer"), object_of(stream, "stream")); });
}

gpubuf_status gpubuf_pinned_buffer_done_on(gpubuf_pinned_buffer* buffer, gpubuf_stream* stream) {
  return status_of([&] { done_on(object_of(buffer, "buffer"), object_of(stream, "stream")); });
}
