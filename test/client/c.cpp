// The C interface, from C++ so that the tests need no C compiler.
#include <fcntl.h>
#include <gpubuf/gpubuf.h>

#include <cerrno>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "client.hpp"

#define OK(call) EXPECT((call) == GPUBUF_OK)

static_assert(GPUBUF_OK == 0 && GPUBUF_INVALID_ARGUMENT == 1 && GPUBUF_OUT_OF_MEMORY == 2 &&
              GPUBUF_CUDA_ERROR == 3 && GPUBUF_SYSTEM_ERROR == 4 && GPUBUF_OTHER_ERROR == 5);
static_assert(GPUBUF_BACKING_AUTOMATIC == 0 && GPUBUF_BACKING_VIRTUAL_MEMORY == 1 &&
              GPUBUF_BACKING_SLABS == 2 && GPUBUF_CURRENT_DEVICE == -1);
static_assert(GPUBUF_IO_AUTOMATIC == 0 && GPUBUF_IO_CACHED == 1 && GPUBUF_IO_DIRECT == 2);

// Every field has eight bytes, and keeps its place.
#define FIELD(type, name, place) static_assert(offsetof(gpubuf_##type, name) == 8 * (place))
FIELD(stream_options, priority, 1);
FIELD(pool_options, max_bytes, 1);
FIELD(pool_options, initial_bytes, 2);
FIELD(pool_options, bound_idle, 3);
FIELD(pool_options, max_idle_bytes, 4);
FIELD(pool_options, peer_access, 5);
FIELD(pool_options, backing, 6);
FIELD(pool_stats, live_bytes, 1);
FIELD(pool_stats, peak_live_bytes, 2);
FIELD(pool_stats, reserved_bytes, 3);
FIELD(pool_stats, peak_reserved_bytes, 4);
FIELD(pool_stats, live_blocks, 5);
FIELD(pool_stats, allocations, 6);
FIELD(pool_stats, frees, 7);
FIELD(pool_stats, largest_free_block, 8);
FIELD(pool_stats, max_bytes, 9);
FIELD(pool_stats, graph_bytes, 10);
FIELD(sleep_options, discard_contents, 1);
FIELD(pinned_pool_options, max_bytes, 1);
FIELD(pinned_pool_options, hide_from_fork, 2);
FIELD(file_options, io_mode, 1);

namespace {

template <std::semiregular Struct>
Struct defaults() {
  Struct result{};
  result.struct_size = sizeof result;
  return result;
}

/// Whether the buffer begins with these bytes, once the stream has run.
bool holds(gpubuf_buffer* buffer, std::string_view text, gpubuf_stream* stream) {
  std::string back(text.size(), '?');
  OK(gpubuf_download_async(buffer, 0, back.data(), back.size(), stream));
  OK(gpubuf_stream_synchronize(stream));
  return back == text;
}

void use_errors() {
  EXPECT(gpubuf_version() == GPUBUF_VERSION);
  gpubuf_file* file = nullptr;
  const gpubuf_status status = gpubuf_file_open(client::Scratch().path.c_str(), nullptr, &file);
  EXPECT(std::string_view(gpubuf_status_name(status)) == "GPUBUF_SYSTEM_ERROR");
  EXPECT(gpubuf_last_error_code() == ENOENT && *gpubuf_last_error() != '\0' && file == nullptr);
}

/// Leaves "abcd" at the start of `x`.
void use_buffers(gpubuf_buffer* x, gpubuf_stream* home) {
  OK(gpubuf_fill_async("ab", 2, x, 0, 8, home));
  OK(gpubuf_upload_async("cd", x, 6, 2, home));
  OK(gpubuf_buffer_resize(x, 16));
  void* data = nullptr;
  std::size_t bytes = 0;
  OK(gpubuf_buffer_data(x, &data));
  OK(gpubuf_buffer_size(x, &bytes));

  CUstream_st* raw = nullptr;
  gpubuf_stream *other = nullptr, *borrowed = nullptr;
  gpubuf_buffer* view = nullptr;
  OK(gpubuf_stream_create(GPUBUF_CURRENT_DEVICE, nullptr, &other));
  OK(gpubuf_stream_get(other, &raw));
  OK(gpubuf_stream_borrow(raw, &borrowed));
  OK(gpubuf_stream_wait(borrowed, home));
  OK(gpubuf_buffer_use_on(x, other));
  OK(gpubuf_buffer_borrow(data, bytes, &view));
  OK(gpubuf_copy_async(view, 6, view, 2, 2, borrowed));
  OK(gpubuf_buffer_done_on(x, other));
  EXPECT(bytes == 16 && holds(x, "abcdabcd", other));
  OK(gpubuf_buffer_release(view));
  OK(gpubuf_stream_release(borrowed));
  OK(gpubuf_stream_release(other));
}

void use_files_and_transfers(gpubuf_buffer* x, gpubuf_stream* stream) {
  const client::Scratch scratch;
  auto options = defaults<gpubuf_file_options>();
  options.io_mode = GPUBUF_IO_CACHED;
  gpubuf_file *out = nullptr, *in = nullptr;
  OK(gpubuf_file_create(scratch.path.c_str(), &options, &out));
  const int descriptor = open(scratch.path.c_str(), O_RDONLY);
  OK(gpubuf_file_from_descriptor(descriptor, nullptr, &in));
  close(descriptor);

  gpubuf_transfer* transfer = nullptr;
  const auto finish = [&](gpubuf_status started) {
    int ready = 0;
    OK(started);
    OK(gpubuf_transfer_wait(transfer));
    OK(gpubuf_transfer_ready(transfer, &ready));
    OK(gpubuf_transfer_release(transfer));
    EXPECT(ready);
  };
  OK(gpubuf_write_file_async(x, 0, out, 0, 4, stream));
  finish(gpubuf_start_upload("wxyz", x, 0, 4, stream, &transfer));
  finish(gpubuf_start_write_file(x, 0, out, 4, 4, stream, &transfer));
  OK(gpubuf_file_sync(out));
  OK(gpubuf_read_file_async(in, 2, x, 0, 4, stream));
  finish(gpubuf_start_read_file(in, 0, x, 4, 2, stream, &transfer));
  char text[7] = {};
  finish(gpubuf_start_download(x, 0, text, 6, stream, &transfer));
  std::uint64_t size = 0;
  OK(gpubuf_file_size(in, &size));
  EXPECT(size == 8 && std::string_view(text) == "cdwxab");
  OK(gpubuf_file_release(in));
  OK(gpubuf_file_release(out));
}

/// Releases the snapshot.
bool names_the_label(gpubuf_snapshot* snapshot) {
  const char *json = nullptr, *html = nullptr;
  OK(gpubuf_snapshot_json(snapshot, &json));
  OK(gpubuf_snapshot_html(snapshot, &html));
  const bool found = std::strstr(json, "from C") && std::strstr(html, "from C");
  OK(gpubuf_snapshot_release(snapshot));
  return found;
}

void use_device_pools(gpubuf_stream* stream) {
  auto options = defaults<gpubuf_pool_options>();
  options.backing = GPUBUF_BACKING_VIRTUAL_MEMORY;
  gpubuf_pool* pool = nullptr;
  gpubuf_buffer* x = nullptr;
  gpubuf_snapshot* snapshot = nullptr;
  OK(gpubuf_pool_create(GPUBUF_CURRENT_DEVICE, &options, &pool));
  OK(gpubuf_buffer_create(pool, 8, stream, &x));
  use_buffers(x, stream);
  OK(gpubuf_pool_snapshot(pool, &snapshot));
  EXPECT(names_the_label(snapshot));

  const auto keep = defaults<gpubuf_sleep_options>();
  int asleep = 0;
  OK(gpubuf_pool_sleep(pool, &keep));
  OK(gpubuf_pool_asleep(pool, &asleep));
  OK(gpubuf_pool_wake(pool));
  EXPECT(asleep && holds(x, "abcd", stream));
  use_files_and_transfers(x, stream);
  OK(gpubuf_buffer_release(x));
  OK(gpubuf_drain());

  auto stats = defaults<gpubuf_pool_stats>();
  OK(gpubuf_pool_trim(pool, 0));
  OK(gpubuf_pool_reset_peaks(pool));
  OK(gpubuf_pool_get_stats(pool, &stats));
  EXPECT(stats.allocations != 0 && stats.peak_live_bytes == 0 && stats.max_bytes == SIZE_MAX);
  OK(gpubuf_pool_release(pool));
  OK(gpubuf_pool_default(GPUBUF_CURRENT_DEVICE, &pool));
  OK(gpubuf_pool_release(pool));
}

void use_pinned_pools(gpubuf_stream* stream) {
  auto options = defaults<gpubuf_pinned_pool_options>();
  options.max_bytes = 8 << 20;
  gpubuf_pinned_pool* pool = nullptr;
  gpubuf_pinned_buffer* host = nullptr;
  gpubuf_snapshot* snapshot = nullptr;
  void* data = nullptr;
  std::size_t bytes = 0;
  OK(gpubuf_pinned_pool_create(&options, &pool));
  OK(gpubuf_pinned_buffer_create(pool, 8, &host));
  OK(gpubuf_pinned_buffer_data(host, &data));
  OK(gpubuf_pinned_buffer_size(host, &bytes));
  OK(gpubuf_pinned_buffer_use_on(host, stream));
  OK(gpubuf_pinned_buffer_done_on(host, stream));
  OK(gpubuf_pinned_pool_snapshot(pool, &snapshot));
  EXPECT(data != nullptr && bytes == 8 && names_the_label(snapshot));

  auto stats = defaults<gpubuf_pool_stats>();
  OK(gpubuf_pinned_pool_trim(pool, 0));
  OK(gpubuf_pinned_pool_reset_peaks(pool));
  OK(gpubuf_pinned_pool_get_stats(pool, &stats));
  EXPECT(stats.peak_live_bytes == 8 && stats.max_bytes == options.max_bytes);
  OK(gpubuf_pinned_buffer_release(host));
  OK(gpubuf_pinned_pool_release(pool));
  OK(gpubuf_pinned_pool_default(&pool));
  OK(gpubuf_pinned_pool_release(pool));
}

}  // namespace

void client::use_c() {
  const gpubuf_error_handler fail = [](gpubuf_status, const char*, void*) { EXPECT(false); };
  const auto options = defaults<gpubuf_stream_options>();
  gpubuf_stream* stream = nullptr;
  gpubuf_label* label = nullptr;
  OK(gpubuf_set_error_handler(fail, nullptr));
  OK(gpubuf_stream_create(GPUBUF_CURRENT_DEVICE, &options, &stream));
  OK(gpubuf_label_create("from C", &label));
  use_errors();
  use_device_pools(stream);
  use_pinned_pools(stream);
  OK(gpubuf_label_release(label));
  OK(gpubuf_stream_release(stream));
  OK(gpubuf_set_error_handler(nullptr, nullptr));
}
