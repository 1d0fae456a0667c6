#include "support/mapped_range.hpp"

#include <type_traits>

#include "support/cuda.hpp"

namespace bench {
namespace {

// The benchmark does not link the driver. None of these calls has a second version.
template <class Function>
requires std::is_function_v<Function> Function* entry_point(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12060
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr), name);
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr), name);
#endif
  return reinterpret_cast<Function*>(function);
}

struct Driver {
  decltype(&cuMemAddressReserve) reserve =
      entry_point<decltype(cuMemAddressReserve)>("cuMemAddressReserve");
  decltype(&cuMemAddressFree) free = entry_point<decltype(cuMemAddressFree)>("cuMemAddressFree");
  decltype(&cuMemCreate) create = entry_point<decltype(cuMemCreate)>("cuMemCreate");
  decltype(&cuMemRelease) release = entry_point<decltype(cuMemRelease)>("cuMemRelease");
  decltype(&cuMemMap) map = entry_point<decltype(cuMemMap)>("cuMemMap");
  decltype(&cuMemUnmap) unmap = entry_point<decltype(cuMemUnmap)>("cuMemUnmap");
  decltype(&cuMemSetAccess) set_access = entry_point<decltype(cuMemSetAccess)>("cuMemSetAccess");
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

void check_driver(CUresult result, const char* call) {
  check(static_cast<cudaError_t>(result), call);
}

}  // namespace

MappedRange::MappedRange(std::size_t capacity, std::size_t step)
    : capacity_(capacity), step_(step) {
  check_driver(driver().reserve(&address_, capacity, 0, 0, 0), "cuMemAddressReserve");
}

MappedRange::~MappedRange() {
  cudaDeviceSynchronize();
  if (mapped_ != 0) driver().unmap(address_, mapped_);
  driver().free(address_, capacity_);
}

void MappedRange::grow_to(std::size_t bytes) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  for (; mapped_ < bytes; mapped_ += step_) {
    CUmemGenericAllocationHandle page = 0;
    check_driver(driver().create(&page, step_, &properties, 0), "cuMemCreate");
    const CUresult result = driver().map(address_ + mapped_, step_, 0, page, 0);
    driver().release(page);  // the mapping keeps it
    check_driver(result, "cuMemMap");
    check_driver(driver().set_access(address_ + mapped_, step_, &access, 1), "cuMemSetAccess");
  }
}

}  // namespace bench
