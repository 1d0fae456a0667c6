// The C interface to files, copies and fills.
#include <gpubuf/fill.hpp>

#include "base/text.hpp"
#include "c/handles.hpp"

using namespace gpubuf;
using namespace gpubuf::detail;

namespace {

static_assert(IoMode{GPUBUF_IO_AUTOMATIC} == IoMode::automatic &&
              IoMode{GPUBUF_IO_CACHED} == IoMode::cached &&
              IoMode{GPUBUF_IO_DIRECT} == IoMode::direct);

FileOptions from_c(const gpubuf_file_options* options) {
  return {enumerator(read_options(options).io_mode, IoMode::direct, "io_mode")};
}

template <class Void>
requires std::is_void_v<Void>
auto range(Void* data, std::size_t bytes, const char* name) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  check_address(data, bytes, name);
  return std::span(static_cast<Byte*>(data), byte_size(bytes, 1));
}

DeviceView<std::byte> range(gpubuf_buffer* buffer, std::size_t offset, std::size_t bytes,
                            const char* name) {
  return object_of(buffer, name).view().subview(offset, bytes);
}

FileRange range(gpubuf_file* file, std::uint64_t offset, std::size_t bytes, const char* name) {
  return object_of(file, name).range(offset, bytes);
}

}  // namespace

// Files.

gpubuf_status gpubuf_file_open(const char* path, const gpubuf_file_options* options,
                               gpubuf_file** file) {
  return make_handle(file, "file",
                     [&] { return File::open(&required(path, "path"), from_c(options)); });
}

gpubuf_status gpubuf_file_create(const char* path, const gpubuf_file_options* options,
                                 gpubuf_file** file) {
  return make_handle(file, "file",
                     [&] { return File::create(&required(path, "path"), from_c(options)); });
}

gpubuf_status gpubuf_file_from_descriptor(int descriptor, const gpubuf_file_options* options,
                                          gpubuf_file** file) {
  return make_handle(file, "file",
                     [&] { return File::from_descriptor(descriptor, from_c(options)); });
}

gpubuf_status gpubuf_file_release(gpubuf_file* file) { return release_handle(file, "file"); }

gpubuf_status gpubuf_file_size(gpubuf_file* file, uint64_t* bytes) {
  return status_of([&] { required(bytes, "bytes") = object_of(file, "file").size(); });
}

gpubuf_status gpubuf_file_sync(gpubuf_file* file) {
  return status_of([&] { object_of(file, "file").sync(); });
}

// Copies.

gpubuf_status gpubuf_upload_async(const void* source, gpubuf_buffer* destination, size_t offset,
                                  size_t bytes, gpubuf_stream* stream) {
  return status_of([&] {
    copy_async(range(source, bytes, "source"), range(destination, offset, bytes, "destination"),
               object_of(stream, "stream"));
  });
}

gpubuf_status gpubuf_download_async(gpubuf_buffer* source, size_t offset, void* destination,
                                    size_t bytes, gpubuf_stream* stream) {
  return status_of([&] {
    copy_async(range(source, offset, bytes, "source"), range(destination, bytes, "destination"),
               object_of(stream, "stream"));
  });
}

gpubuf_status gpubuf_copy_async(gpubuf_buffer* source, size_t source_offset,
                                gpubuf_buffer* destination, size_t destination_offset, size_t bytes,
                                gpubuf_stream* stream) {
  return status_of([&] {
    copy_async(range(source, source_offset, bytes, "source"),
               range(destination, destination_offset, bytes, "destination"),
               object_of(stream, "stream"));
  });
}

gpubuf_status gpubuf_read_file_async(gpubuf_file* source, uint64_t source_offset,
                                     gpubuf_buffer* destination, size_t destination_offset,
                                     size_t bytes, gpubuf_stream* stream) {
  return status_of([&] {
    copy_async(range(source, source_offset, bytes, "source"),
               range(destination, destination_offset, bytes, "destination"),
               object_of(stream, "stream"));
  });
}

gpubuf_status gpubuf_write_file_async(gpubuf_buffer* source, size_t source_offset,
                                      gpubuf_file* destination, uint64_t destination_offset,
                                      size_t bytes, gpubuf_stream* stream) {
  return status_of([&] {
    copy_async(range(source, source_offset, bytes, "source"),
               range(destination, destination_offset, bytes, "destination"),
               object_of(stream, "stream"));
  });
}

gpubuf_status gpubuf_fill_async(const void* pattern, size_t pattern_bytes,
                                gpubuf_buffer* destination, size_t offset, size_t bytes,
                                gpubuf_stream* stream) {
  return status_of([&] {
    const std::span value = range(pattern, pattern_bytes, "pattern");
    const DeviceView<std::byte> to = range(destination, offset, bytes, "destination");
    refuse_if(value.empty() || bytes % value.size() != 0,
              "{} bytes cannot be filled with a pattern of {}", bytes, value.size());
    check_host_memory(value.data(), value.size());
    fill(operand(to), value.data(), value.size(), object_of(stream, "stream"));
  });
}

// Copies that do not block.

gpubuf_status gpubuf_start_upload(const void* source, gpubuf_buffer* destination, size_t offset,
                                  size_t bytes, gpubuf_stream* stream, gpubuf_transfer** transfer) {
  return make_handle(transfer, "transfer", [&] {
    return start_copy(range(source, bytes, "source"),
                      range(destination, offset, bytes, "destination"),
                      object_of(stream, "stream"));
  });
}

gpubuf_status gpubuf_start_download(gpubuf_buffer* source, size_t offset, void* destination,
                                    size_t bytes, gpubuf_stream* stream,
                                    gpubuf_transfer** transfer) {
  return make_handle(transfer, "transfer", [&] {
    return start_copy(range(source, offset, bytes, "source"),
                      range(destination, bytes, "destination"), object_of(stream, "stream"));
  });
}

gpubuf_status gpubuf_start_read_file(gpubuf_file* source, uint64_t source_offset,
                                     gpubuf_buffer* destination, size_t destination_offset,
                                     size_t bytes, gpubuf_stream* stream,
                                     gpubuf_transfer** transfer) {
  return make_handle(transfer, "transfer", [&] {
    return start_copy(range(source, source_offset, bytes, "source"),
                      range(destination, destination_offset, bytes, "destination"),
                      object_of(stream, "stream"));
  });
}

gpubuf_status gpubuf_start_write_file(gpubuf_buffer* source, size_t source_offset,
                                      gpubuf_file* destination, uint64_t destination_offset,
                                      size_t bytes, gpubuf_stream* stream,
                                      gpubuf_transfer** transfer) {
  return make_handle(transfer, "transfer", [&] {
    return start_copy(range(source, source_offset, bytes, "source"),
                      range(destination, destination_offset, bytes, "destination"),
                      object_of(stream, "stream"));
  });
}

gpubuf_status gpubuf_transfer_release(gpubuf_transfer* transfer) {
  return release_handle(transfer, "transfer");
}

gpubuf_status gpubuf_transfer_ready(gpubuf_transfer* transfer, int* ready) {
  return status_of([&] { required(ready, "ready") = object_of(transfer, "transfer").ready(); });
}

gpubuf_status gpubuf_transfer_wait(gpubuf_transfer* transfer) {
  return status_of([&] { object_of(transfer, "transfer").wait(); });
}
