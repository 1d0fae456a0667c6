#include "pages/exportable.hpp"

#include <fcntl.h>

#include <vector>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "pages/address_space.hpp"
#include "pages/page_source.hpp"

namespace gpubuf::detail {
namespace {

constexpr auto handle_type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// Lets go of a handle. A mapping or a descriptor keeps the memory alive without it.
class Release {
public:
  explicit Release(CUmemGenericAllocationHandle handle) noexcept : handle_(handle) {}
  Release(const Release&) = delete;
  Release& operator=(const Release&) = delete;
  ~Release() {
    retry_or_report([&] { check(driver().memory_release(handle_), "cuMemRelease"); });
  }

private:
  CUmemGenericAllocationHandle handle_;
};

CUmemAllocationProp exportable_properties(int device, bool rdma) {
  CUmemAllocationProp properties = page_properties(device, rdma);
  properties.requestedHandleTypes = handle_type;
  return properties;
}

void require_sharing(int device) {
  // The runtime numbers its attributes as the driver does, but has no name for this one.
  constexpr auto attribute =
      static_cast<cudaDeviceAttr>(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
  int supported = 0;
  check(cudaDeviceGetAttribute(&supported, attribute, device), "cudaDeviceGetAttribute");
  if (supported != 0) return;
  throw CudaError(
      cudaErrorNotSupported, "cuMemCreate",
      formatted("device {} cannot share memory through a file descriptor; use Malloc and CUDA IPC",
                device));
}

[[noreturn]] void throw_full(std::size_t bytes) {
  const DeviceMemory memory = DeviceMemory::now();
  throw OutOfMemory(
      bytes,
      formatted("gpubuf: out of shareable memory: requested {} bytes; the device has {} free of {}",
                bytes, memory.free, memory.total));
}

// Null if memory or addresses ran out.
void* map_whole(CUmemGenericAllocationHandle handle, std::size_t bytes,
                const std::vector<CUmemAccessDesc>& access) {
  CUdeviceptr address = 0;
  if (!check_allocation(driver().address_reserve(&address, bytes, 0, 0, 0), "cuMemAddressReserve",
                        bytes))
    return nullptr;
  const char* call = "cuMemMap";
  CUresult result = driver().map(address, bytes, 0, handle, 0);
  if (result == CUDA_SUCCESS) {
    call = "cuMemSetAccess";
    result = driver().set_access(address, bytes, access.data(), access.size());
    if (result != CUDA_SUCCESS) unmap_exportable(to_pointer(address), bytes);
  } else {
    free_addresses(address, bytes);
  }
  return check_allocation(result, call, bytes) ? to_pointer(address) : nullptr;
}

}  // namespace

std::size_t exportable_size(std::size_t bytes, int device) {
  require_sharing(device);
  // NCCL registers only multiples of the recommended size.
  const CUmemAllocationProp properties = exportable_properties(device, false);
  std::size_t unit = 0;
  check(driver().granularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
        "cuMemGetAllocationGranularity");
  return round_up(bytes, unit);
}

void* map_exportable(std::size_t bytes, const Context& context, bool peer_access) {
  const int device = context.device();
  if (bytes > DeviceMemory::now().total) throw_full(bytes);
  const std::size_t size = exportable_size(bytes, device);
  const std::vector<CUmemAccessDesc> access = access_for(device, peer_access);
  void* const data = with_rdma_if_granted(context.traits().offers_rdma, [&](bool rdma) {
    const PhysicalPage page = PhysicalPage::create(size, exportable_properties(device, rdma));
    return page.size() != 0 ? map_whole(page.handle(), size, access) : nullptr;
  });
  if (data == nullptr) throw_full(bytes);
  return data;
}

int export_mapping(const void* data) {
  CUmemGenericAllocationHandle handle = 0;
  check(driver().memory_retain(&handle, const_cast<void*>(data)), "cuMemRetainAllocationHandle");
  const Release release(handle);
  int descriptor = -1;
  check(driver().memory_export(&descriptor, handle, handle_type, 0),
        "cuMemExportToShareableHandle");
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return descriptor;
}

void* map_imported(int descriptor, std::size_t bytes, int device) {
  const std::size_t size = exportable_size(bytes, device);
  // The driver's codes do not tell these causes from any other, so each message names the likely
  // one.
  constexpr const char* call = "cuMemImportFromShareableHandle";
  CUmemGenericAllocationHandle handle = 0;
  const cudaError_t code = consume_error(driver().memory_import(
      &handle, to_pointer(static_cast<std::uintptr_t>(descriptor)), handle_type));
  if (code == cudaErrorMemoryAllocation) throw_full(bytes);
  if (is_fatal(code)) throw_cuda(code, call, bytes);
  if (code != cudaSuccess) {
    throw CudaError(
        code, call,
        formatted("descriptor {} is not exported memory of a GPU that this process can see",
                  descriptor));
  }
  const Release release(handle);
  try {
    if (void* const data = map_whole(handle, size, access_for(device, false))) return data;
  } catch (const CudaError& error) {
    if (is_fatal(error.code())) throw;
    throw CudaError(error.code(), error.call(),
                    formatted("descriptor {} is not {} bytes of memory that device {} can reach",
                              descriptor, bytes, device));
  }
  throw OutOfMemory(
      bytes, formatted("gpubuf: there is no room to map the {} bytes of descriptor {}", bytes,
                       descriptor));
}

void unmap_exportable(void* data, std::size_t mapped_bytes) noexcept {
  const bool unmapped = retry_or_report([&] {
    unless_faulted(
        [&] { check(driver().unmap(to_address(data), mapped_bytes), "cuMemUnmap", mapped_bytes); });
  });
  if (unmapped) free_addresses(to_address(data), mapped_bytes);
}

}  // namespace gpubuf::detail
