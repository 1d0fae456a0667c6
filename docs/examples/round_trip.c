// The code of docs/interop.md.
#include <gpubuf/gpubuf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(gpubuf_status status) {
  if (status == GPUBUF_OK) return;
  fprintf(stderr, "%s\n", gpubuf_last_error());
  exit(EXIT_FAILURE);
}

static void round_trip(const void* input, void* output, size_t bytes) {
  gpubuf_stream *home, *other;
  check(gpubuf_stream_create(GPUBUF_CURRENT_DEVICE, NULL, &home));
  check(gpubuf_stream_create(GPUBUF_CURRENT_DEVICE, NULL, &other));

  gpubuf_pool* pool;
  const gpubuf_pool_options options = {.struct_size = sizeof options, .max_bytes = 1 << 30};
  check(gpubuf_pool_create(GPUBUF_CURRENT_DEVICE, &options, &pool));

  gpubuf_buffer* x;
  check(gpubuf_buffer_create(pool, bytes, home, &x));
  check(gpubuf_upload_async(input, x, 0, bytes, home));

  gpubuf_transfer* download;
  check(gpubuf_stream_wait(other, home));
  check(gpubuf_start_download(x, 0, output, bytes, other, &download));
  check(gpubuf_buffer_release(x));  // safe: its memory waits for the download
  check(gpubuf_transfer_wait(download));

  check(gpubuf_transfer_release(download));
  check(gpubuf_pool_release(pool));
  check(gpubuf_stream_release(other));
  check(gpubuf_stream_release(home));
}

int main(void) {
  enum { count = 1 << 20 };
  static int input[count], output[count];
  for (int i = 0; i < count; ++i) input[i] = i;
  round_trip(input, output, sizeof input);

  void* data = NULL;
  if (gpubuf_malloc(NULL, 4096, &data) != GPUBUF_OK) puts(gpubuf_last_error());
  gpubuf_free(data);
  return memcmp(input, output, sizeof input) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
