// Device memory with no address of its own.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <utility>

#include <vector>
#include "cuda/driver.hpp"
#include "cuda/errors.hpp"

namespace gpubuf::detail {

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

/// For a device's own kernels, and those of its peers if they are wanted.
std::vector<CUmemAccessDesc> access_for(int device, bool peer_access);

/// Owns the driver's handle, so it can be mapped at one address after another. The memory goes back
/// once it is both destroyed and unmapped.
class PhysicalPage {
public:
  PhysicalPage() noexcept = default;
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
    PhysicalPage page;
    if (check_allocation(driver().memory_create(&page.handle_, bytes, &properties, 0),
                         "cuMemCreate", bytes)) {
      page.size_ = bytes;
    }
    return page;
  }

  [[nodiscard]] CUmemGenericAllocationHandle handle() const noexcept { return handle_; }
  /// 0 if it is empty.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

private:
  CUmemGenericAllocationHandle handle_ = 0;
  std::size_t size_ = 0;
};

}  // namespace gpubuf::detail
