// The C interface to device pools and pinned pools, and to what they tell.

#include "base/text.hpp"
#include "c/handles.hpp"
#include "pool/bare.hpp"

using namespace gpubuf;
using namespace gpubuf::detail;

namespace {

static_assert(Backing{GPUBUF_BACKING_AUTOMATIC} == Backing::automatic &&
              Backing{GPUBUF_BACKING_VIRTUAL_MEMORY} == Backing::virtual_memory &&
              Backing{GPUBUF_BACKING_SLABS} == Backing::slabs);

DevicePoolOptions from_c(const gpubuf_pool_options& options, int device) {
  refuse_if(options.bound_idle == 0 && options.max_idle_bytes != 0,
            "max_idle_bytes is {}, but bound_idle is not set", options.max_idle_bytes);
  return {.max_bytes = options.max_bytes != 0 ? options.max_bytes : unlimited,
          .initial_bytes = options.initial_bytes,
          .max_idle_bytes = options.bound_idle != 0 ? options.max_idle_bytes : unlimited,
          .device = device,
          .peer_access = options.peer_access != 0,
          .backing = enumerator(options.backing, Backing::slabs, "backing")};
}

PinnedPoolOptions from_c(const gpubuf_pinned_pool_options& options) {
  return {.max_bytes = options.max_bytes != 0 ? options.max_bytes : default_pinned_limit(),
          .inherit_on_fork = options.hide_from_fork == 0,
          .all_uses_announced = options.all_uses_announced != 0};
}

gpubuf_pool_stats to_c(const PoolStats& stats) noexcept {
  return {.struct_size = sizeof(gpubuf_pool_stats),
          .live_bytes = stats.live_bytes,
          .peak_live_bytes = stats.peak_live_bytes,
          .reserved_bytes = stats.reserved_bytes,
          .peak_reserved_bytes = stats.peak_reserved_bytes,
          .live_blocks = stats.live_blocks,
          .allocations = stats.allocations,
          .frees = stats.frees,
          .largest_free_block = stats.largest_free_block,
          .max_bytes = stats.max_bytes,
          .graph_bytes = stats.graph_bytes};
}

}  // namespace

// Device pools.

gpubuf_status gpubuf_pool_create(int device, const gpubuf_pool_options* options,
                                 gpubuf_pool** pool) {
  return make_handle(pool, "pool",
                     [&] { return DevicePool(from_c(read_options(options), device)); });
}

gpubuf_status gpubuf_pool_default(int device, gpubuf_pool** pool) {
  return make_handle(pool, "pool", [&] { return DevicePool::default_pool(device); });
}

gpubuf_status gpubuf_pool_release(gpubuf_pool* pool) { return release_handle(pool, "pool"); }

gpubuf_status gpubuf_pool_get_stats(gpubuf_pool* pool, gpubuf_pool_stats* stats) {
  return status_of([&] { write_stats(to_c(object_of(pool, "pool").stats()), stats); });
}

gpubuf_status gpubuf_pool_reset_peaks(gpubuf_pool* pool) {
  return status_of([&] { object_of(pool, "pool").reset_peaks(); });
}

gpubuf_status gpubuf_pool_trim(gpubuf_pool* pool, size_t keep_bytes) {
  return status_of([&] { object_of(pool, "pool").trim(keep_bytes); });
}

gpubuf_status gpubuf_pool_sleep(gpubuf_pool* pool, const gpubuf_sleep_options* options) {
  return status_of([&] {
    object_of(pool, "pool").sleep({.keep_contents = read_options(options).discard_contents == 0});
  });
}

gpubuf_status gpubuf_pool_wake(gpubuf_pool* pool) {
  return status_of([&] { object_of(pool, "pool").wake(); });
}

gpubuf_status gpubuf_pool_asleep(gpubuf_pool* pool, int* asleep) {
  return status_of([&] { required(asleep, "asleep") = object_of(pool, "pool").asleep(); });
}

gpubuf_status gpubuf_malloc(gpubuf_pool* pool, size_t bytes, void** data) {
  return status_of([&] {
    required(data, "data") = nullptr;
    *data = pool != nullptr ? object_of(pool, "pool").allocate(bytes)
                            : DevicePool::default_pool().allocate(bytes);
  });
}

gpubuf_status gpubuf_free(void* data) {
  return status_of([&] { free_bare(data); });
}

gpubuf_status gpubuf_malloc_async(gpubuf_pool* pool, size_t bytes, cudaStream_t cuda_stream,
                                  void** data) {
  return status_of([&] {
    required(data, "data") = nullptr;
    const Stream stream(cuda_stream);
    *data = pool != nullptr ? object_of(pool, "pool").allocate(bytes, stream)
                            : DevicePool::default_pool(stream.device()).allocate(bytes, stream);
  });
}

gpubuf_status gpubuf_free_async(void* data, cudaStream_t cuda_stream) {
  return status_of([&] { free_bare(data, Stream(cuda_stream)); });
}

// Pinned pools.

gpubuf_status gpubuf_pinned_pool_create(const gpubuf_pinned_pool_options* options,
                                        gpubuf_pinned_pool** pool) {
  return make_handle(pool, "pool", [&] { return PinnedPool(from_c(read_options(options))); });
}

gpubuf_status gpubuf_pinned_pool_default(gpubuf_pinned_pool** pool) {
  return make_handle(pool, "pool", PinnedPool::default_pool);
}

gpubuf_status gpubuf_pinned_pool_release(gpubuf_pinned_pool* pool) {
  return release_handle(pool, "pool");
}

gpubuf_status gpubuf_pinned_pool_get_stats(gpubuf_pinned_pool* pool, gpubuf_pool_stats* stats) {
  return status_of([&] { write_stats(to_c(object_of(pool, "pool").stats()), stats); });
}

gpubuf_status gpubuf_pinned_pool_reset_peaks(gpubuf_pinned_pool* pool) {
  return status_of([&] { object_of(pool, "pool").reset_peaks(); });
}

gpubuf_status gpubuf_pinned_pool_trim(gpubuf_pinned_pool* pool, size_t keep_bytes) {
  return status_of([&] { object_of(pool, "pool").trim(keep_bytes); });
}

// Snapshots and labels.

gpubuf_status gpubuf_pool_snapshot(gpubuf_pool* pool, gpubuf_snapshot** snapshot) {
  return make_handle(snapshot, "snapshot",
                     [&] { return SnapshotWithTexts{gpubuf::snapshot(object_of(pool, "pool"))}; });
}

gpubuf_status gpubuf_pinned_pool_snapshot(gpubuf_pinned_pool* pool, gpubuf_snapshot** snapshot) {
  return make_handle(snapshot, "snapshot",
                     [&] { return SnapshotWithTexts{gpubuf::snapshot(object_of(pool, "pool"))}; });
}

gpubuf_status gpubuf_snapshot_release(gpubuf_snapshot* snapshot) {
  return release_handle(snapshot, "snapshot");
}

gpubuf_status gpubuf_snapshot_json(gpubuf_snapshot* snapshot, const char** text) {
  return status_of([&] {
    SnapshotWithTexts& taken = object_of(snapshot, "snapshot");
    if (taken.json.empty()) taken.json = to_json(taken.snapshot);
    required(text, "text") = taken.json.c_str();
  });
}

gpubuf_status gpubuf_snapshot_html(gpubuf_snapshot* snapshot, const char** text) {
  return status_of([&] {
    SnapshotWithTexts& taken = object_of(snapshot, "snapshot");
    if (taken.html.empty()) taken.html = to_html(taken.snapshot);
    required(text, "text") = taken.html.c_str();
  });
}

gpubuf_status gpubuf_label_create(const char* name, gpubuf_label** label) {
  return make_handle(label, "label",
                     [&] { return std::make_unique<Label>(&required(name, "name")); });
}

gpubuf_status gpubuf_label_release(gpubuf_label* label) { return release_handle(label, "label"); }
