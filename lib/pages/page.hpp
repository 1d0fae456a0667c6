// A page of device memory, and the driver's calls that make and map it.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "cuda/driver.hpp"
#include "cuda/errors.hpp"
#include "pages/address_space.hpp"

namespace gpubuf::detail {

/// Every block starts at a multiple of this, as with cudaMalloc: textures need it.
inline constexpr std::size_t block_unit = 512;

/// The largest page but for the coarse ones of very large requests.
inline constexpr std::size_t usual_page_bytes = 8 * mib;
/// No page is larger.
inline constexpr std::size_t largest_page_bytes = 64 * mib;

struct DeviceMemory {
  std::size_t free = 0;
  std::size_t total = 0;

  /// Of the current context's device.
  static DeviceMemory now() {
    DeviceMemory memory;
    check(cudaMemGetInfo(&memory.free, &memory.total), "cudaMemGetInfo");
    return memory;
  }
};

inline CUmemAllocationProp page_properties(int device, bool rdma) noexcept {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  properties.allocFlags.gpuDirectRDMACapable = rdma;
  return properties;
}

/// A driver can offer RDMA and then refuse it. Calls `attempt` with it, twice so that one mishap
/// does not decide, and then without.
template <std::invocable<bool> Attempt>
auto with_rdma_if_granted(bool is_offered, Attempt attempt) {
  for (int tries = is_offered ? 2 : 0; tries != 0; --tries) {
    try {
      return attempt(true);
    } catch (const CudaError& error) {
      if (is_fatal(error.code())) throw;
    }
  }
  return attempt(false);
}

/// Owns the driver's handle, so it can be mapped at one address after another. The memory goes back
/// once it is both destroyed and unmapped.
class PhysicalPage {
public:
  PhysicalPage() noexcept = default;
  PhysicalPage(CUmemGenericAllocationHandle handle, std::size_t size) noexcept
      : handle_(handle), size_(size) {}
  PhysicalPage(PhysicalPage&& other) noexcept { *this = std::move(other); }
  PhysicalPage& operator=(PhysicalPage&& other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~PhysicalPage() {
    if (size_ == 0) return;
    retry_or_report([&] { check(driver().memory_release(handle_), "cuMemRelease", size_); });
  }

  /// Empty if the device is full.
  static PhysicalPage create(std::size_t bytes, const CUmemAllocationProp& properties) {
    CUmemGenericAllocationHandle handle = 0;
    const CUresult result = driver().memory_create(&handle, bytes, &properties, 0);
    return {handle, check_allocation(result, "cuMemCreate", bytes) ? bytes : 0};
  }

  [[nodiscard]] CUmemGenericAllocationHandle handle() const noexcept { return handle_; }
  /// 0 if it is empty.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

private:
  CUmemGenericAllocationHandle handle_ = 0;
  std::size_t size_ = 0;
};

/// The unit in which memory goes back to the driver.
struct Page {
  heap::Range range;
  PhysicalPage memory;                          // empty for a slab, and while it sleeps
  std::shared_ptr<const AddressClaim> claim{};  // null if its addresses are the mapper's
  std::vector<std::uintptr_t> aliases{};        // its mapper's
};

/// Where new pages are to go.
struct Placement {
  std::uintptr_t end = 0;  ///< right here if there is room, and otherwise anywhere
  /// If not 0, the caller holds the addresses from `end` on, which are of this region.
  std::uintptr_t region = 0;
  /// If it holds them by this. No heap will cut up such pages, so they can be larger.
  std::shared_ptr<const AddressClaim> claim{};
  /// They are a small step for something that keeps growing, and so may be one page.
  bool is_one_step = false;
};

/// What a request for memory ran into.
enum class Shortage { none, limit, device, addresses };

std::size_t page_unit(const CUmemAllocationProp& properties, CUmemAllocationGranularity_flags kind);

/// The devices whose kernels can reach this one's memory.
std::vector<int> peers_of(int device);
/// For a device's own kernels, and those of its peers if they are wanted.
using Access = std::vector<CUmemAccessDesc>;
Access access_for(int device, bool peer_access);

/// Side by side. False if the device is full. If it fails, it unmaps what it has mapped, or clears
/// `is_clean`.
[[nodiscard]] bool map_pages(std::span<Page* const> pages, std::uintptr_t address,
                             const Access& access, bool& is_clean);
/// False if that failed, and the addresses must not be used again.
bool unmap(const heap::Range& range) noexcept;

}  // namespace gpubuf::detail
