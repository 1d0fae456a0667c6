#include "pages/page.hpp"

namespace gpubuf::detail {

std::size_t page_unit(const CUmemAllocationProp& properties,
                      CUmemAllocationGranularity_flags kind) {
  std::size_t unit = 0;
  check(driver().granularity(&unit, &properties, kind), "cuMemGetAllocationGranularity");
  return unit;
}

std::vector<int> peers_of(int device) {
  std::vector<int> peers;
  for (int other = 0, count = device_count(); other < count; ++other) {
    int reaches = 0;
    if (other != device)
      check(cudaDeviceCanAccessPeer(&reaches, other, device), "cudaDeviceCanAccessPeer");
    if (reaches != 0) peers.push_back(other);
  }
  return peers;
}

Access access_for(int device, bool peer_access) {
  std::vector<int> devices = peer_access ? peers_of(device) : std::vector<int>();
  devices.push_back(device);
  Access access;
  for (const int each : devices)
    access.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, each}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
  return access;
}

bool map_pages(std::span<Page* const> pages, std::uintptr_t address, const Access& access,
               bool& is_clean) {
  std::size_t mapped = 0;
  OnExit undo([&] { is_clean = mapped == 0 || unmap({address, mapped}); });
  for (const Page* const page : pages) {
    const std::size_t size = page->memory.size();
    const CUresult result = driver().map(address + mapped, size, 0, page->memory.handle(), 0);
    if (!check_allocation(result, "cuMemMap", size)) return false;
    mapped += size;
  }
  const CUresult result = driver().set_access(address, mapped, access.data(), access.size());
  if (!check_allocation(result, "cuMemSetAccess", mapped)) return false;
  undo.cancel();
  return true;
}

bool unmap(const heap::Range& range) noexcept {
  return clean_up(
      [&] { check(driver().unmap(range.address, range.size), "cuMemUnmap", range.size); });
}

}  // namespace gpubuf::detail
