// A program that is held to C++17 and has no exceptions. The library's own end in a status.
#include <gpubuf/gpubuf.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <vector>

static_assert(__cplusplus == 201703L, "gpubuf::c must not raise the standard");
#ifdef __cpp_exceptions
#error "This is to be built with -fno-exceptions."
#endif

namespace {

void expect(gpubuf_status expected, gpubuf_status status) {
  if (status == expected) return;
  std::fprintf(stderr, "%s, not %s: %s\n", gpubuf_status_name(status), gpubuf_status_name(expected),
               gpubuf_last_error());
  std::exit(EXIT_FAILURE);
}

}  // namespace

int main() {
  constexpr std::size_t limit = 16 << 20;
  gpubuf_pool_options options{};
  options.struct_size = sizeof(options);
  options.max_bytes = limit;
  gpubuf_pool* pool = nullptr;
  gpubuf_stream* stream = nullptr;
  expect(GPUBUF_OK, gpubuf_pool_create(GPUBUF_CURRENT_DEVICE, &options, &pool));
  expect(GPUBUF_OK, gpubuf_stream_create(GPUBUF_CURRENT_DEVICE, nullptr, &stream));

  gpubuf_buffer* x = nullptr;
  gpubuf_file* file = nullptr;
  expect(GPUBUF_SYSTEM_ERROR, gpubuf_file_open("/no/such/file", nullptr, &file));
  expect(GPUBUF_INVALID_ARGUMENT, gpubuf_buffer_create(pool, 1, nullptr, &x));
  expect(GPUBUF_OUT_OF_MEMORY, gpubuf_buffer_create(pool, limit + 1, stream, &x));
  const bool names_size =
      std::string_view(gpubuf_last_error()).find("16777217") != std::string_view::npos;

  const float value = 1.5f;
  std::vector<float> seen(1000);
  const std::size_t bytes = seen.size() * sizeof(float);
  expect(GPUBUF_OK, gpubuf_buffer_create(pool, bytes, stream, &x));
  const std::unique_ptr<gpubuf_buffer, decltype(&gpubuf_buffer_release)> owner(
      x, gpubuf_buffer_release);
  expect(GPUBUF_OK, gpubuf_fill_async(&value, sizeof(value), x, 0, bytes, stream));
  expect(GPUBUF_OK, gpubuf_download_async(x, 0, seen.data(), bytes, stream));
  expect(GPUBUF_OK, gpubuf_stream_synchronize(stream));
  expect(GPUBUF_OK, gpubuf_pool_release(pool));
  expect(GPUBUF_OK, gpubuf_stream_release(stream));
  return names_size && seen == std::vector<float>(1000, value) ? EXIT_SUCCESS : EXIT_FAILURE;
}
