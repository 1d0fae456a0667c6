// The C interface: C99, or any C++, with or without exceptions. It needs none of CUDA's headers.
//
// Each function does what its C++ namesake does, on bytes, and returns a status.
//
// - A handle is an opaque value, good until it is released. One that is null, released, made up or
//   of another kind is GPUBUF_INVALID_ARGUMENT; only releasing null does nothing, as with free.
// - A function that makes a handle stores it through its last argument, or null if it fails.
// - Handles may be released in any order: a buffer keeps its stream and its pool.
// - Threads may share a handle, but not while one of them releases or resizes it.
// - A struct begins with `struct_size`, which you set to its sizeof. Later releases add fields at
//   the end. An option that is 0 has its default, and a null pointer to options means all defaults.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <gpubuf/version.hpp>

// NOLINTBEGIN(readability-identifier-naming): C has no namespaces
#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct CUstream_st;  // a cudaStream_t points to one

typedef struct gpubuf_stream gpubuf_stream;
typedef struct gpubuf_pool gpubuf_pool;
typedef struct gpubuf_buffer gpubuf_buffer;
typedef struct gpubuf_pinned_pool gpubuf_pinned_pool;
typedef struct gpubuf_pinned_buffer gpubuf_pinned_buffer;
typedef struct gpubuf_file gpubuf_file;
typedef struct gpubuf_transfer gpubuf_transfer;
typedef struct gpubuf_snapshot gpubuf_snapshot;
typedef struct gpubuf_label gpubuf_label;

enum { GPUBUF_CURRENT_DEVICE = -1 };

/// GPUBUF_VERSION of the library that has been loaded.
int gpubuf_version(void);

// Errors.

/// Later releases may add values.
typedef int gpubuf_status;
enum {
  GPUBUF_OK = 0,
  GPUBUF_INVALID_ARGUMENT = 1,  ///< also a range out of bounds, or a pool that is asleep
  GPUBUF_OUT_OF_MEMORY = 2,     ///< device, pinned or host memory
  GPUBUF_CUDA_ERROR = 3,
  GPUBUF_SYSTEM_ERROR = 4,  ///< such as one of I/O
  GPUBUF_OTHER_ERROR = 5
};

/// Such as "GPUBUF_OK". Never null.
const char* gpubuf_status_name(gpubuf_status status);
/// The message of this thread's last failure, or "". It stays until the thread's next failure.
const char* gpubuf_last_error(void);
/// That failure's cudaError_t after GPUBUF_CUDA_ERROR, its errno after GPUBUF_SYSTEM_ERROR, else 0.
int gpubuf_last_error_code(void);

typedef void (*gpubuf_error_handler)(gpubuf_status status, const char* message, void* context);
/// Sets what receives the errors that no call can return, such as those of a free. Null is the
/// default, which prints to stderr. It may run on any thread, and for a moment after its removal.
gpubuf_status gpubuf_set_error_handler(gpubuf_error_handler handler, void* context);

/// Blocks until every deferred free has run.
gpubuf_status gpubuf_drain(void);

// Streams.

typedef struct gpubuf_stream_options {
  size_t struct_size;
  int64_t priority;      ///< lower runs first; it is clamped to the device's range
  int64_t non_blocking;  ///< if not 0, its work is not ordered against that of the legacy stream
} gpubuf_stream_options;

/// Like cudaStreamCreate. The stream lives until this handle and its last buffer are gone.
gpubuf_status gpubuf_stream_create(int device, const gpubuf_stream_options* options,
                                   gpubuf_stream** stream);
/// Does not own `raw`, which must outlive the buffers made on it. 0 is the current device's legacy
/// stream, however you compile; cudaStreamPerThread is the calling thread's.
gpubuf_status gpubuf_stream_borrow(struct CUstream_st* raw, gpubuf_stream** stream);
gpubuf_status gpubuf_stream_release(gpubuf_stream* stream);

/// The cudaStream_t, for your own work.
gpubuf_status gpubuf_stream_get(gpubuf_stream* stream, struct CUstream_st** raw);
/// Later work on `stream` waits for all that is queued on `other`; the host does not.
gpubuf_status gpubuf_stream_wait(gpubuf_stream* stream, gpubuf_stream* other);
gpubuf_status gpubuf_stream_synchronize(gpubuf_stream* stream);

// Device pools.

enum {
  GPUBUF_BACKING_AUTOMATIC = 0,
  GPUBUF_BACKING_VIRTUAL_MEMORY = 1,
  GPUBUF_BACKING_SLABS = 2,
};

typedef struct gpubuf_pool_options {
  size_t struct_size;
  size_t max_bytes;       ///< 0 is no limit
  size_t initial_bytes;   ///< reserved at once
  int64_t bound_idle;     ///< if not 0, idle memory beyond max_idle_bytes goes back to the driver
  size_t max_idle_bytes;  ///< needs bound_idle
  int64_t peer_access;    ///< if not 0, kernels on every peer device reach the memory
  int64_t backing;        ///< a GPUBUF_BACKING_ value
} gpubuf_pool_options;

/// A library that knows fewer fields than you clears the others, and lowers `struct_size`.
typedef struct gpubuf_pool_stats {
  size_t struct_size;
  size_t live_bytes;  ///< as requested, before rounding
  size_t peak_live_bytes;
  size_t reserved_bytes;  ///< taken from the driver or the system; 0 while asleep
  size_t peak_reserved_bytes;
  size_t live_blocks;
  uint64_t allocations;  ///< since the pool was made
  uint64_t frees;
  size_t largest_free_block;
  size_t max_bytes;    ///< SIZE_MAX for no limit
  size_t graph_bytes;  ///< of the reserved bytes, those that stay until graphs are gone
} gpubuf_pool_stats;

typedef struct gpubuf_sleep_options {
  size_t struct_size;
  int64_t discard_contents;  ///< if not 0, the live bytes are not saved in host memory
} gpubuf_sleep_options;

gpubuf_status gpubuf_pool_create(int device, const gpubuf_pool_options* options,
                                 gpubuf_pool** pool);
/// A new handle to the pool that C++ buffers use by default.
gpubuf_status gpubuf_pool_default(int device, gpubuf_pool** pool);
gpubuf_status gpubuf_pool_release(gpubuf_pool* pool);

gpubuf_status gpubuf_pool_get_stats(gpubuf_pool* pool, gpubuf_pool_stats* stats);
gpubuf_status gpubuf_pool_reset_peaks(gpubuf_pool* pool);
/// Gives idle memory back until at most `keep_bytes` are reserved.
gpubuf_status gpubuf_pool_trim(gpubuf_pool* pool, size_t keep_bytes);

/// Waits for the device, and gives all pages back to the driver. Every address stays. Until the
/// pool wakes, its buffers can be released, and work on them is refused. No other thread may be
/// queuing work on the pool's memory.
gpubuf_status gpubuf_pool_sleep(gpubuf_pool* pool, const gpubuf_sleep_options* options);
/// Complete on return. If it fails, the pool sleeps on and has lost nothing.
gpubuf_status gpubuf_pool_wake(gpubuf_pool* pool);
gpubuf_status gpubuf_pool_asleep(gpubuf_pool* pool, int* asleep);

// Memory that is known by its address alone, in the shapes of other libraries' allocator hooks.
// A null pool is the current device's default pool. Either free suits either malloc.

/// As cudaMalloc: the memory is ready for any stream.
gpubuf_status gpubuf_malloc(gpubuf_pool* pool, size_t bytes, void** data);
/// As cudaFree, without the wait: the memory is reused only after all work that is queued now.
gpubuf_status gpubuf_free(void* data);
/// As cudaMallocAsync and cudaFreeAsync. `cuda_stream` is a cudaStream_t; 0 is the legacy stream.
gpubuf_status gpubuf_malloc_async(gpubuf_pool* pool, size_t bytes, struct CUstream_st* cuda_stream,
                                  void** data);
gpubuf_status gpubuf_free_async(void* data, struct CUstream_st* cuda_stream);

// Device buffers.

/// Uninitialised bytes, made and freed in the order of `stream`, which is the buffer's home.
gpubuf_status gpubuf_buffer_create(gpubuf_pool* pool, size_t bytes, gpubuf_stream* stream,
                                   gpubuf_buffer** buffer);
/// Device memory of your own, for copies and fills. Keep it alive until the work on it is done.
gpubuf_status gpubuf_buffer_borrow(void* data, size_t bytes, gpubuf_buffer** buffer);
/// Safe at any time, and does not wait: the memory is not reused before the work on its home, the
/// library's work on any stream, and what gpubuf_buffer_use_on has announced, is done.
gpubuf_status gpubuf_buffer_release(gpubuf_buffer* buffer);

gpubuf_status gpubuf_buffer_data(gpubuf_buffer* buffer, void** data);
gpubuf_status gpubuf_buffer_size(gpubuf_buffer* buffer, size_t* bytes);
/// Keeps the leading bytes. The address may change.
gpubuf_status gpubuf_buffer_resize(gpubuf_buffer* buffer, size_t bytes);

/// Announces your own work on `stream`: it waits until the memory is ready, and the free waits for
/// all that is queued on it by the time of the release, or of gpubuf_buffer_done_on.
gpubuf_status gpubuf_buffer_use_on(gpubuf_buffer* buffer, gpubuf_stream* stream);
gpubuf_status gpubuf_buffer_done_on(gpubuf_buffer* buffer, gpubuf_stream* stream);

// Pinned host memory.

typedef struct gpubuf_pinned_pool_options {
  size_t struct_size;
  size_t max_bytes;        ///< 0 is half of the memory that this process may use
  int64_t hide_from_fork;  ///< if not 0, a child of fork must not touch the blocks
  /// If not 0, you promise to announce all work of your own with gpubuf_pinned_buffer_use_on, and a
  /// freed block waits for no other.
  int64_t all_uses_announced;
} gpubuf_pinned_pool_options;

gpubuf_status gpubuf_pinned_pool_create(const gpubuf_pinned_pool_options* options,
                                        gpubuf_pinned_pool** pool);
gpubuf_status gpubuf_pinned_pool_default(gpubuf_pinned_pool** pool);
gpubuf_status gpubuf_pinned_pool_release(gpubuf_pinned_pool* pool);

gpubuf_status gpubuf_pinned_pool_get_stats(gpubuf_pinned_pool* pool, gpubuf_pool_stats* stats);
gpubuf_status gpubuf_pinned_pool_reset_peaks(gpubuf_pinned_pool* pool);
/// If there is memory to give back, this waits for the device.
gpubuf_status gpubuf_pinned_pool_trim(gpubuf_pinned_pool* pool, size_t keep_bytes);

/// Uninitialised.
gpubuf_status gpubuf_pinned_buffer_create(gpubuf_pinned_pool* pool, size_t bytes,
                                          gpubuf_pinned_buffer** buffer);
/// Does not wait: the memory is not reused before the library's copies of it, and what
/// gpubuf_pinned_buffer_use_on has announced, are done.
gpubuf_status gpubuf_pinned_buffer_release(gpubuf_pinned_buffer* buffer);

gpubuf_status gpubuf_pinned_buffer_data(gpubuf_pinned_buffer* buffer, void** data);
gpubuf_status gpubuf_pinned_buffer_size(gpubuf_pinned_buffer* buffer, size_t* bytes);
gpubuf_status gpubuf_pinned_buffer_use_on(gpubuf_pinned_buffer* buffer, gpubuf_stream* stream);
gpubuf_status gpubuf_pinned_buffer_done_on(gpubuf_pinned_buffer* buffer, gpubuf_stream* stream);

// Files.

enum {
  GPUBUF_IO_AUTOMATIC = 0,  ///< direct I/O to read a long range that is not in the page cache
  GPUBUF_IO_CACHED = 1,
  GPUBUF_IO_DIRECT = 2
};

typedef struct gpubuf_file_options {
  size_t struct_size;
  int64_t io_mode;  ///< a GPUBUF_IO_ value
} gpubuf_file_options;

/// For reading.
gpubuf_status gpubuf_file_open(const char* path, const gpubuf_file_options* options,
                               gpubuf_file** file);
/// For writing and reading. A file that exists is emptied.
gpubuf_status gpubuf_file_create(const char* path, const gpubuf_file_options* options,
                                 gpubuf_file** file);
/// Duplicates the descriptor, so yours may be closed. Its position is neither used nor moved.
gpubuf_status gpubuf_file_from_descriptor(int descriptor, const gpubuf_file_options* options,
                                          gpubuf_file** file);
gpubuf_status gpubuf_file_release(gpubuf_file* file);

gpubuf_status gpubuf_file_size(gpubuf_file* file, uint64_t* bytes);
/// Waits until what has been written is on the disk.
gpubuf_status gpubuf_file_sync(gpubuf_file* file);

// Copies. The source comes first, and an offset in bytes follows each handle. Device and pinned
// memory is read and written in stream order. Pageable memory and files are finished with when the
// call returns, so such a call may block.

gpubuf_status gpubuf_upload_async(const void* source, gpubuf_buffer* destination, size_t offset,
                                  size_t bytes, gpubuf_stream* stream);
gpubuf_status gpubuf_download_async(gpubuf_buffer* source, size_t offset, void* destination,
                                    size_t bytes, gpubuf_stream* stream);
gpubuf_status gpubuf_copy_async(gpubuf_buffer* source, size_t source_offset,
                                gpubuf_buffer* destination, size_t destination_offset, size_t bytes,
                                gpubuf_stream* stream);
gpubuf_status gpubuf_read_file_async(gpubuf_file* source, uint64_t source_offset,
                                     gpubuf_buffer* destination, size_t destination_offset,
                                     size_t bytes, gpubuf_stream* stream);
gpubuf_status gpubuf_write_file_async(gpubuf_buffer* source, size_t source_offset,
                                      gpubuf_file* destination, uint64_t destination_offset,
                                      size_t bytes, gpubuf_stream* stream);
/// Repeats a pattern, which is read before the call returns. `bytes` is a multiple of its size.
gpubuf_status gpubuf_fill_async(const void* pattern, size_t pattern_bytes,
                                gpubuf_buffer* destination, size_t offset, size_t bytes,
                                gpubuf_stream* stream);

// Copies that do not block. Both sides are read and written in stream order, so host memory is in
// use until the copy has run. One thread at a time may use a transfer.

gpubuf_status gpubuf_start_upload(const void* source, gpubuf_buffer* destination, size_t offset,
                                  size_t bytes, gpubuf_stream* stream, gpubuf_transfer** transfer);
gpubuf_status gpubuf_start_download(gpubuf_buffer* source, size_t offset, void* destination,
                                    size_t bytes, gpubuf_stream* stream,
                                    gpubuf_transfer** transfer);
gpubuf_status gpubuf_start_read_file(gpubuf_file* source, uint64_t source_offset,
                                     gpubuf_buffer* destination, size_t destination_offset,
                                     size_t bytes, gpubuf_stream* stream,
                                     gpubuf_transfer** transfer);
gpubuf_status gpubuf_start_write_file(gpubuf_buffer* source, size_t source_offset,
                                      gpubuf_file* destination, uint64_t destination_offset,
                                      size_t bytes, gpubuf_stream* stream,
                                      gpubuf_transfer** transfer);
/// Waits for the copy. A failure that gpubuf_transfer_wait has not returned goes to the error
/// handler.
gpubuf_status gpubuf_transfer_release(gpubuf_transfer* transfer);

/// Whether the copy has run or failed.
gpubuf_status gpubuf_transfer_ready(gpubuf_transfer* transfer, int* ready);
/// Blocks until then, and returns what went wrong.
gpubuf_status gpubuf_transfer_wait(gpubuf_transfer* transfer);

// Who holds the memory. One thread at a time may use a snapshot.

gpubuf_status gpubuf_pool_snapshot(gpubuf_pool* pool, gpubuf_snapshot** snapshot);
gpubuf_status gpubuf_pinned_pool_snapshot(gpubuf_pinned_pool* pool, gpubuf_snapshot** snapshot);
gpubuf_status gpubuf_snapshot_release(gpubuf_snapshot* snapshot);

/// The text is UTF-8, ends with a null, and is good until the snapshot is released.
gpubuf_status gpubuf_snapshot_json(gpubuf_snapshot* snapshot, const char** text);
gpubuf_status gpubuf_snapshot_html(gpubuf_snapshot* snapshot, const char** text);

/// Tags the calling thread's allocations until the label is released. Labels nest into a path.
gpubuf_status gpubuf_label_create(const char* name, gpubuf_label** label);
gpubuf_status gpubuf_label_release(gpubuf_label* label);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
// NOLINTEND(readability-identifier-naming)
