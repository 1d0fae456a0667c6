#include "pages/exportable.hpp"

#include <fcntl.h>

#include "base/bytes.hpp"
#include "pages/address_space.hpp"
#include "pages/page.hpp"

namespace gpubuf::detail {
namespace {

constexpr auto handle_type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemAllocationProp exportable_properties(int device, bool rdma) {
  CUmemAllocationProp properties = page_properties(device, rdma);
  properties.requestedHandleTypes = handle_type;
  return properties;
}

[[noreturn]] void throw_full(std::size_t bytes) {
  const DeviceMemory memory = DeviceMemory::now();
  throw OutOfMemory(
      bytes,
      formatted("gpubuf: out of shareable memory: requested {} bytes; the device has {} free of {}",
                bytes, memory.free, memory.total));
}

// Null if memory or addresses ran out.
void* map_whole(PhysicalPage memory, const Access& access) {
  Page page{{0, memory.size()}, std::move(memory)};  // a mapping keeps the memory alive without it
  const std::uintptr_t address = page.range.size != 0 ? reserve_addresses(page.range.size, 0) : 0;
  if (address == 0) return nullptr;
  bool is_clean = true;
  OnExit undo([&] {
    if (is_clean) free_addresses(address, page.range.size);
  });
  if (!map_pages(std::array{&page}, address, access, is_clean)) return nullptr;
  undo.cancel();
  return to_pointer(address);
}

}  // namespace

std::size_t exportable_size(std::size_t bytes, int device) {
  if (!has_attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
    throw CudaError(
        cudaErrorNotSupported, "cuMemCreate",
        formatted(
            "device {} cannot share memory through a file descriptor; use Malloc and CUDA IPC",
            device));
  }
  // NCCL registers only multiples of the recommended size.
  return round_up(
      bytes, page_unit(exportable_properties(device, false), CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
}

void* map_exportable(std::size_t bytes, const Context& context, bool peer_access) {
  const int device = context.device();
  if (bytes > DeviceMemory::now().total) throw_full(bytes);
  const std::size_t size = exportable_size(bytes, device);
  const Access access = access_for(device, peer_access);
  void* const data = with_rdma_if_granted(context.traits().offers_rdma, [&](bool rdma) {
    return map_whole(PhysicalPage::create(size, exportable_properties(device, rdma)), access);
  });
  if (data == nullptr) throw_full(bytes);
  return data;
}

int export_mapping(const void* data) {
  CUmemGenericAllocationHandle handle = 0;
  check(driver().memory_retain(&handle, const_cast<void*>(data)), "cuMemRetainAllocationHandle");
  const PhysicalPage retained(handle, 1);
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
  PhysicalPage memory(handle, size);
  try {
    if (void* const data = map_whole(std::move(memory), access_for(device, false))) return data;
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
  if (unmap({to_address(data), mapped_bytes})) free_addresses(to_address(data), mapped_bytes);
}

}  // namespace gpubuf::detail
