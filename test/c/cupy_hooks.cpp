// The C hooks, in the shape that CuPy's CFunctionAllocator calls.
#include <gpubuf/gpubuf.h>

#include <cstddef>

extern "C" {

[[gnu::visibility("default")]] void* hook_malloc(void* pool, std::size_t bytes, int /*device*/) {
  void* data = nullptr;
  gpubuf_malloc(static_cast<gpubuf_pool*>(pool), bytes, &data);
  return data;
}

[[gnu::visibility("default")]] void hook_free(void* /*pool*/, void* data, int /*device*/) {
  gpubuf_free(data);
}

[[gnu::visibility("default")]] std::size_t frees() {
  gpubuf_pool* pool = nullptr;
  gpubuf_pool_stats stats{};
  stats.struct_size = sizeof stats;
  gpubuf_pool_default(GPUBUF_CURRENT_DEVICE, &pool);
  gpubuf_pool_get_stats(pool, &stats);
  gpubuf_pool_release(pool);
  return stats.frees;
}
}
