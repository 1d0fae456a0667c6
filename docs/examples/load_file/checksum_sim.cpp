#include <gpubuf/sim.hpp>

#include "checksum.hpp"

namespace sim = gpubuf::sim;

cudaError_t add_checksum(gpubuf::DeviceView<const std::byte> bytes,
                         gpubuf::DevicePointer<std::uint64_t> sum, const gpubuf::Stream& stream) {
  const auto body = [=] {
    const auto* data = static_cast<const std::byte*>(sim::host_address(bytes.data()));
    *static_cast<std::uint64_t*>(sim::host_address(sum.get())) +=
        checksum_on_host(data, bytes.size());
  };
  return sim::launch(
      stream, "checksum",
      {sim::reads(bytes.data(), bytes.size()), sim::writes(sum.get(), sizeof(std::uint64_t))},
      body);
}

bool on_simulator() { return true; }
