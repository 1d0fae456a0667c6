// A checksum that threads can compute in any order, on the host and on the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/stream.hpp>

/// The checksum is the sum of these. Each depends on its position, so moved bytes are noticed.
__host__ __device__ inline std::uint64_t checksum_term(std::size_t position, std::byte value) {
  const std::uint64_t mixed = (position << 8 | static_cast<std::uint64_t>(value)) + 1;
  const std::uint64_t product = mixed * 0x9e3779b97f4a7c15;
  return product ^ (product >> 32);
}

inline std::uint64_t checksum_on_host(const std::byte* bytes, std::size_t size) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < size; ++i) sum += checksum_term(i, bytes[i]);
  return sum;
}

// checksum_gpu.cu or checksum_sim.cpp defines these two.

/// Queues a kernel that adds the checksum of `bytes` to `*sum`.
cudaError_t add_checksum(gpubuf::DeviceView<const std::byte> bytes,
                         gpubuf::DevicePointer<std::uint64_t> sum, const gpubuf::Stream& stream);

bool on_simulator();
