#include "observe/sanitizer.hpp"

#if __has_include(<nvtx3/nvToolsExtMem.h>)

#include <nvtx3/nvToolsExtMem.h>

#include <iterator>
#include <map>
#include <mutex>
#include <new>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "base/system.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail::sanitizer {
namespace {

struct Slabs {
  Mutex<LockRank::driver> mutex;
  nvtxDomainHandle_t domain = nvtxDomainCreateA("gpubuf");
  std::map<const void*, nvtxMemHeapHandle_t> heaps;  // by first address
};

template <class Descriptor>
Descriptor descriptor() noexcept {
  Descriptor result{};
  result.extCompatID = NVTX_EXT_COMPATID_MEM;
  result.structSize = sizeof(Descriptor);
  return result;
}

}  // namespace

bool attached() noexcept { return under_sanitizer(); }

void add_slab(void* slab, std::size_t bytes) noexcept {
  const nvtxMemVirtualRangeDesc_t range{bytes, slab};
  auto heap = descriptor<nvtxMemHeapDesc_t>();
  heap.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
  heap.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  heap.typeSpecificDescSize = sizeof(range);
  heap.typeSpecificDesc = &range;

  const Locked<Slabs> slabs;
  run_or_report([&] { slabs->heaps[slab] = nvtxMemHeapRegister(slabs->domain, &heap); });
}

void remove_slab(void* slab) noexcept {
  const Locked<Slabs> slabs;
  if (const auto node = slabs->heaps.extract(slab))
    nvtxMemHeapUnregister(slabs->domain, node.mapped());
}

void add_block(void* data, std::size_t bytes) noexcept {
  const Locked<Slabs> slabs;
  const auto after = slabs->heaps.upper_bound(data);
  if (after == slabs->heaps.begin()) return;

  const nvtxMemVirtualRangeDesc_t range{bytes, data};
  auto batch = descriptor<nvtxMemRegionsRegisterBatch_t>();
  batch.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  batch.heap = std::prev(after)->second;
  batch.regionCount = 1;
  batch.regionDescElementSize = sizeof(range);
  batch.regionDescElements = &range;
  nvtxMemRegionsRegister(slabs->domain, &batch);
}

void remove_block(void* data) noexcept {
  nvtxMemRegionRef_t region{};
  region.pointer = data;
  auto batch = descriptor<nvtxMemRegionsUnregisterBatch_t>();
  batch.refType = NVTX_MEM_REGION_REF_TYPE_POINTER;
  batch.refCount = 1;
  batch.refElementSize = sizeof(region);
  batch.refElements = &region;
  nvtxMemRegionsUnregister(immortal<Slabs>().domain, &batch);
}

}  // namespace gpubuf::detail::sanitizer

#else

// This toolkit has no way to tell the sanitizer anything, so the pool need not change for it.
namespace gpubuf::detail::sanitizer {

bool attached() noexcept { return false; }
void add_slab(void*, std::size_t) noexcept {}
void remove_slab(void*) noexcept {}
void add_block(void*, std::size_t) noexcept {}
void remove_block(void*) noexcept {}

}  // namespace gpubuf::detail::sanitizer

#endif
