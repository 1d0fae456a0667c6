// PyTorch's tensors in a DevicePool. A freed block takes one of three ways back:
//
// - Most go back in the order of the stream that they were allocated on, their home.
// - One with recorded streams goes back on a joining stream, which waits for those and for the
// home.
//   No stream of PyTorch's is made to wait.
// - One whose uses cannot be waited for, because a graph capture is involved, is parked until
//   empty_cache or a lack of memory, and goes back after a wait for the devices.
#include "torch_allocator.hpp"

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "check.hpp"

using namespace gpubuf;

namespace {

/// On a thread of its own, since setting the caller's device back could create a context there.
template <std::invocable Body>
auto on_device(int index, Body body) {
  const auto run = [&] {
    check(cudaSetDevice(index));
    return body();
  };
  return std::async(std::launch::async, run).get();
}

/// 0 if the stream is not being captured.
std::uint64_t capture_on(cudaStream_t stream) {
  if (stream == nullptr) return 0;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id));
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
}

/// PyTorch enables peer access as for cudaMalloc, which does not cover a pool's memory.
DevicePool pool_of_current_device() {
  int devices = 0;
  check(cudaGetDeviceCount(&devices));
  return devices > 1 ? DevicePool({.peer_access = true}) : DevicePool::default_pool();
}

/// Made with its device current. A hook may run with any device current, so stream 0 is bound here.
struct Device {
  DevicePool pool = pool_of_current_device();
  Stream default_stream = Stream::legacy();
  Stream joining_stream = Stream::create();

  [[nodiscard]] Stream stream(cudaStream_t raw) const {
    return raw == nullptr ? default_stream : Stream(raw);
  }
};

struct Block {
  void* data;
  std::size_t bytes;
  const Device* device;
  std::uint64_t capture;  ///< that it was allocated in
  std::vector<Stream> recorded{};

  void free_on(const Stream& stream) const { device->pool.deallocate(data, bytes, stream); }

  void record(const Stream& stream) {
    if (std::ranges::find(recorded, stream) == recorded.end()) recorded.push_back(stream);
  }
};

class Allocator {
public:
  void* allocate(std::size_t bytes, int index, cudaStream_t raw) {
    if (bytes == 0) return nullptr;
    const std::uint64_t capture = capture_on(raw);
    const Device& device = begin_allocation(index, capture);
    const Stream home = device.stream(raw);
    Block block{nullptr, bytes, &device, capture};
    try {
      block.data = device.pool.allocate(bytes, home);
    } catch (const OutOfMemory&) {
      if (capture != 0) throw;
      empty_cache();
      block.data = device.pool.allocate(bytes, home);
    }
    try {
      const std::lock_guard lock(mutex_);
      live_.emplace(block.data, block);
    } catch (...) {
      block.free_on(home);
      throw;
    }
    return block.data;
  }

  void record_stream(void* data, cudaStream_t raw) {
    const std::lock_guard lock(mutex_);
    const auto found = live_.find(data);
    if (found == live_.end()) return;  // empty, or another library's memory
    if (raw != nullptr) return found->second.record(raw);
    // PyTorch does not say whose default stream it means: the tensor's device's, or a peer's.
    for (const auto& [index, device] : devices_) found->second.record(device.default_stream);
  }

  void free(void* data, cudaStream_t raw) {
    std::unique_lock lock(mutex_);
    auto entry = live_.extract(data);
    const bool any_capture = !capturing_threads_.empty();
    lock.unlock();
    if (!entry || try_free(entry.mapped(), raw, any_capture)) return;
    lock.lock();
    parked_.push_back(std::move(entry.mapped()));
  }

  void empty_cache() {
    const std::lock_guard lock(mutex_);  // also keeps a capture from beginning
    if (!capturing_threads_.empty()) return;
    for (const auto& [index, device] : devices_) {
      on_device(index, [] { check(cudaDeviceSynchronize()); });
    }
    for (const Block& block : std::exchange(parked_, {})) {
      block.free_on(block.device->joining_stream);
    }
    for (const auto& [index, device] : devices_) {
      device.joining_stream.synchronize();
      device.pool.trim();
    }
  }

  void begin_capture() {
    const std::lock_guard lock(mutex_);
    capturing_threads_.insert(std::this_thread::get_id());
  }

  void end_capture() {
    const std::lock_guard lock(mutex_);
    capturing_threads_.erase(std::this_thread::get_id());
  }

  PoolStats stats(int index) {
    const std::lock_guard lock(mutex_);
    const auto found = devices_.find(index);
    return found == devices_.end() ? PoolStats{} : found->second.pool.stats();
  }

private:
  const Device& begin_allocation(int index, std::uint64_t capture) {
    const std::lock_guard lock(mutex_);
    // PyTorch does not report the end of a capture that failed.
    if (capture == 0) capturing_threads_.erase(std::this_thread::get_id());
    if (!devices_.contains(index)) {
      devices_.emplace(index, on_device(index, [] { return Device(); }));
    }
    return devices_.at(index);
  }

  static bool try_free(const Block& block, cudaStream_t raw, bool any_capture) try {
    const Stream home = block.device->stream(raw);
    if (block.capture != 0) {
      // Once its capture is over, it is used by replays and their readers, on unknown streams.
      if (block.capture != capture_on(raw) || !block.recorded.empty()) return false;
    } else if (any_capture) {
      return false;  // the graph may read it, so the graph's temporaries must not take its place
    }
    if (block.recorded.empty()) {
      block.free_on(home);
      return true;
    }
    const Stream& joining = block.device->joining_stream;
    const auto join = [&](const Stream& stream) {
      const Event event = stream.record();
      if (!event.ready()) joining.wait(event);  // ready() throws for a stream in a capture
    };
    join(home);
    std::ranges::for_each(block.recorded, join);
    block.free_on(joining);
    return true;
  } catch (const std::exception&) {
    return false;
  }

  // Guards all of these. It is not held while the pool allocates: that may wait for a deferred
  // release, such as a DLPack deleter, which frees a tensor.
  std::mutex mutex_;
  std::map<int, Device> devices_;  // only added to
  std::unordered_map<void*, Block> live_;
  std::vector<Block> parked_;
  std::set<std::thread::id> capturing_threads_;
};

/// Never destroyed: PyTorch frees tensors until the process ends.
Allocator& allocator() {
  static auto* const instance = new Allocator;
  return *instance;
}

template <std::invocable Body>
auto printing_errors(Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpubuf's allocator for PyTorch: %s\n", error.what());
    return decltype(body())();
  }
}

}  // namespace

void* gpubuf_torch_allocate(std::size_t bytes, int device, cudaStream_t stream) {
  return allocator().allocate(bytes, device, stream);
}

void gpubuf_torch_record_stream(void* data, cudaStream_t stream) {
  allocator().record_stream(data, stream);
}

void gpubuf_torch_free(void* data, std::size_t, int, cudaStream_t stream) noexcept {
  printing_errors([&] { allocator().free(data, stream); });
}

void gpubuf_torch_empty_cache() noexcept {
  printing_errors([] { allocator().empty_cache(); });
}

void gpubuf_torch_begin_capture(int, TorchPoolId, std::function<bool(cudaStream_t)>) noexcept {
  printing_errors([] { allocator().begin_capture(); });
}

void gpubuf_torch_end_capture(int, TorchPoolId) noexcept {
  printing_errors([] { allocator().end_capture(); });
}

std::size_t gpubuf_torch_reserved(int device) noexcept {
  return printing_errors([&] { return allocator().stats(device).reserved_bytes; });
}

std::size_t gpubuf_torch_peak_reserved(int device) noexcept {
  return printing_errors([&] { return allocator().stats(device).peak_reserved_bytes; });
}
