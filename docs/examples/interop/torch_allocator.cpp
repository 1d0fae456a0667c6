// A library for torch.cuda.memory.CUDAPluggableAllocator. torch_training.py trains on it.
#include <array>
#include <cstddef>
#include <gpubuf/gpubuf.hpp>
#include <mutex>

using namespace gpubuf;

namespace {

/// Made in a device's first allocation, where PyTorch has that device current. In a free it may
/// not, so stream 0 is bound here.
struct Device {
  DevicePool pool = DevicePool::default_pool();
  Stream default_stream = Stream::legacy();

  [[nodiscard]] Stream stream(cudaStream_t raw) const {
    return raw == nullptr ? default_stream : Stream(raw);
  }
};

/// Never destroyed: PyTorch frees tensors until the process ends.
const Device& device_at(int index) {
  struct Slot {
    std::once_flag once;
    const Device* device = nullptr;
  };
  static std::array<Slot, 128> slots;
  Slot& slot = slots.at(static_cast<std::size_t>(index));
  std::call_once(slot.once, [&] { slot.device = new Device; });
  return *slot.device;
}

}  // namespace

extern "C" {

void* gpubuf_torch_allocate(std::size_t bytes, int index, cudaStream_t stream) {
  const Device& device = device_at(index);
  return device.pool.allocate(bytes, device.stream(stream));
}

void gpubuf_torch_free(void* data, std::size_t bytes, int index, cudaStream_t stream) {
  const Device& device = device_at(index);
  device.pool.deallocate(data, bytes, device.stream(stream));
}

std::size_t gpubuf_torch_peak_reserved(int index) {
  return DevicePool::default_pool(index).stats().peak_reserved_bytes;
}
}
