// The C interface to device buffers and pinned buffers.
#include <stdexcept>

#include "c/handles.hpp"

using namespace gpubuf;
using namespace gpubuf::detail;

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
    if (!memory.is_owned())
      throw std::invalid_argument("gpubuf: borrowed memory cannot be resized");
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
