// A freed tensor takes one of three ways back:
//
// - Most tensors, in the order of the stream that they were allocated on, their home.
// - One with recorded streams, on a joining stream, which waits for those and for the home. No
//   stream of PyTorch's is made to wait.
// - One whose uses cannot be waited for, because a graph capture is involved, is parked until
//   empty_cache or a lack of memory, and goes back after a wait for the devices.
#include "python/torch_allocator.hpp"

#include <algorithm>
#include <gpubuf/error.hpp>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/process.hpp"
#include "base/report.hpp"
#include "base/text.hpp"
#include "cuda/context.hpp"
#include "cuda/errors.hpp"
#include "pool/bare.hpp"
#include "python/streams.hpp"

namespace gpubuf::python {
namespace {

using namespace detail;

/// A hook may run with any device current, so stream 0 is bound here.
struct Device {
  DevicePool pool;
  Stream default_stream = stream_numbered(0, pool.device());
  Stream joining_stream = Stream::create({.device = pool.device(), .non_blocking = true});

  [[nodiscard]] Stream stream(cudaStream_t raw) const {
    return raw == nullptr ? default_stream : Stream(raw);
  }
};

struct Block {
  const Device* device;
  void* data;
  std::uint64_t capture;  // that it was allocated in
  std::vector<Stream> recorded{};

  void free_on(const Stream& stream) const { device->pool.deallocate(data, stream); }
};

struct Registry {
  // Guards the rest, and keeps a capture from beginning under a free. It is not held while a pool
  // allocates: that may wait for a deferred release, such as a DLPack deleter, which frees a
  // tensor.
  std::mutex mutex;
  std::array<std::optional<DevicePool>, SegmentSource::max_count> sources;
  std::size_t next_slot = 0;  // they take turns, so that a stale function is likely to find no pool
  std::map<int, Device> devices;  // only added to
  std::unordered_map<void*, Block> live;
  std::vector<Block> parked;
  std::set<std::thread::id> capturing_threads;
};

// PyTorch frees memory until the process ends.
Registry& registry() { return immortal<Registry>(); }

thread_local std::string refusal;

void* allocate_segment(std::size_t slot, std::size_t bytes, int device) try {
  refuse_if_forked();
  refusal.clear();
  const std::optional<DevicePool> pool = Locked<Registry>()->sources[slot];
  refuse_if(!pool, "this MemPool has been dropped");
  if (device != pool->device()) {
    refuse("PyTorch wants {} bytes on device {} from a pool on device {}", bytes, device,
           pool->device());
  }
  // Not PyTorch's stream, which may be in a capture: the segment outlives any graph.
  const Stream stream = own_stream(device);
  void* const data = pool->allocate(bytes, stream);
  const auto undo = on_throw([&] { pool->deallocate(data, stream); });
  stream.synchronize();
  return data;
} catch (const OutOfMemory& error) {
  refusal = error.what();
  return nullptr;
}

template <std::size_t... Slots>
constexpr auto functions_for(std::index_sequence<Slots...>) {
  return std::array<SegmentSource::Allocate, sizeof...(Slots)>{
      [](std::size_t bytes, int device, cudaStream_t) {
        return allocate_segment(Slots, bytes, device);
      }...};
}

std::size_t take_slot(const DevicePool& pool) {
  refuse_if_forked();
  const Locked<Registry> all;
  for (std::size_t tried = 0; tried < SegmentSource::max_count; ++tried) {
    const std::size_t slot = all->next_slot++ % SegmentSource::max_count;
    if (!all->sources[slot]) return all->sources[slot] = pool, slot;
  }
  refuse<std::runtime_error>("at most {} MemPools can exist at once", SegmentSource::max_count);
}

// With the lock. PyTorch enables peer access as for cudaMalloc, which does not cover a pool.
const Device& device_numbered(int index) {
  std::map<int, Device>& devices = registry().devices;
  if (const auto found = devices.find(index); found != devices.end()) return found->second;
  const DevicePool pool = device_count() > 1 ? DevicePool({.device = index, .peer_access = true})
                                             : DevicePool::default_pool(index);
  return devices.emplace(index, Device{pool}).first->second;
}

// 0 if the stream is not being captured.
std::uint64_t capture_on(cudaStream_t stream) {
  if (stream == nullptr) return 0;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, &id), "cudaStreamGetCaptureInfo");
  return status == cudaStreamCaptureStatusNone ? 0 : id + 1;
}

// With the lock.
bool try_free_tensor(const Block& block, cudaStream_t raw) try {
  if (block.capture != 0) {
    // Once its capture is over, it is used by replays and their readers, on unknown streams.
    if (block.capture != capture_on(raw) || !block.recorded.empty()) return false;
  } else if (!registry().capturing_threads.empty()) {
    return false;  // the graph may read it, so the graph's temporaries must not take its place
  }
  const Stream home = block.device->stream(raw);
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

}  // namespace

SegmentSource::SegmentSource(const DevicePool& pool) : slot_(take_slot(pool)) {}

SegmentSource::~SegmentSource() {
  if (!running()) return;
  const auto released_after_the_lock = std::exchange(Locked<Registry>()->sources[slot_], {});
}

SegmentSource::Allocate SegmentSource::allocate_function() const noexcept {
  static constexpr auto functions = functions_for(std::make_index_sequence<max_count>());
  return functions[slot_];
}

void SegmentSource::free(void* data, std::size_t, int device, cudaStream_t) noexcept {
  if (!running()) return;
  retry_or_report([&] {
    Context::of(device).await_device();
    free_bare(data, own_stream(device));
  });
}

std::string SegmentSource::take_refusal() noexcept { return std::exchange(refusal, {}); }

void install_for_torch(const DevicePool& pool) {
  Device device{pool};
  Locked<Registry>()->devices.insert_or_assign(pool.device(), std::move(device));
}

DevicePool installed_pool(int device) {
  const int index = Context::of(device).device();
  const std::lock_guard lock(registry().mutex);
  return device_numbered(index).pool;
}

void* torch_allocate(std::size_t bytes, int device, cudaStream_t stream) {
  if (bytes == 0) return nullptr;
  refuse_if_forked();
  const std::uint64_t capture = capture_on(stream);
  std::unique_lock lock(registry().mutex);
  // PyTorch does not report the end of a capture that failed.
  if (capture == 0) registry().capturing_threads.erase(std::this_thread::get_id());
  const Device& place = device_numbered(device);
  lock.unlock();
  const auto attempt = [&] {
    const Block block{&place, place.pool.allocate(bytes, place.stream(stream)), capture};
    const auto undo = on_throw([&] { block.free_on(place.stream(stream)); });
    Locked<Registry>()->live.emplace(block.data, block);
    return block.data;
  };
  try {
    return attempt();
  } catch (const OutOfMemory&) {
    if (capture != 0) throw;
  }
  torch_empty_cache();
  return attempt();
}

void torch_record_stream(void* data, cudaStream_t stream) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().live.find(data);
  if (found == registry().live.end()) return;  // empty, or another library's memory
  const auto record = [&recorded = found->second.recorded](const Stream& other) {
    if (std::ranges::find(recorded, other) == recorded.end()) recorded.push_back(other);
  };
  if (stream != nullptr) return record(stream);
  // PyTorch does not say whose default stream it means: the tensor's device's, or a peer's.
  for (const auto& [index, device] : registry().devices) record(device.default_stream);
}

void torch_free(void* data, std::size_t, int, cudaStream_t stream) noexcept {
  if (!running()) return;
  const std::lock_guard lock(registry().mutex);
  const auto entry = registry().live.extract(data);
  if (entry && !try_free_tensor(entry.mapped(), stream))
    run_or_report([&] { registry().parked.push_back(entry.mapped()); });
}

void torch_empty_cache() noexcept {
  if (!running()) return;
  run_or_report([] {
    Registry& all = registry();
    std::unique_lock lock(all.mutex);
    if (!all.capturing_threads.empty()) return;
    const std::vector<Block> parked = std::exchange(all.parked, {});
    const std::map<int, Device> devices = all.devices;
    lock.unlock();
    for (const auto& [index, device] : devices) Context::of(index).await_device();
    for (const Block& block : parked) block.free_on(block.device->joining_stream);
    for (const auto& [index, device] : devices) {
      device.joining_stream.synchronize();
      device.pool.trim();
    }
  });
}

void torch_begin_capture(int, TorchPoolId, std::function<bool(cudaStream_t)>) noexcept {
  run_or_report([] { Locked<Registry>()->capturing_threads.insert(std::this_thread::get_id()); });
}

void torch_end_capture(int, TorchPoolId) noexcept {
  Locked<Registry>()->capturing_threads.erase(std::this_thread::get_id());
}

}  // namespace gpubuf::python
