// A range of device addresses that is mapped by hand, with the driver's calls.
#pragma once

#include <cuda.h>

#include <cstddef>

namespace bench {

class MappedRange {
public:
  MappedRange(std::size_t capacity, std::size_t step);
  MappedRange(const MappedRange&) = delete;
  MappedRange& operator=(const MappedRange&) = delete;
  ~MappedRange();

  /// Maps one step after another until it has `bytes`.
  void grow_to(std::size_t bytes);

  [[nodiscard]] std::byte* data() const noexcept { return reinterpret_cast<std::byte*>(address_); }
  [[nodiscard]] std::size_t mapped() const noexcept { return mapped_; }

private:
  const std::size_t capacity_;
  const std::size_t step_;
  CUdeviceptr address_ = 0;
  std::size_t mapped_ = 0;
};

}  // namespace bench
