#include "sim/stream.hpp"

#include <pthread.h>

#include <array>
#include <map>
#include <utility>

#include "sim/capture.hpp"
#include "sim/device.hpp"
#include "sim/handles.hpp"

namespace gpubuf::sim::detail {
namespace {

struct DeviceOrder {
  StreamPtr legacy;
  StreamPtr of_other_context;  // stands for all of its default streams
  Clock everything;            // all that a device-wide wait covers
  Clock blocking;  // what blocking streams have queued since the legacy stream last waited
};

void end_thread(void* thread_id);

struct Streams {
  Streams() { pthread_key_create(&thread_exit, end_thread); }

  HandleTable<cudaStream_t, Stream> table;
  std::vector<cudaStream_t> free_handles;
  std::map<std::pair<std::uint64_t, int>, StreamPtr> per_thread;
  std::array<DeviceOrder, max_devices> order;
  std::uint64_t ids = 0;
  // A key's destructor runs after those of thread_locals, which may still use the stream.
  pthread_key_t thread_exit{};
};

Streams& streams() { return immortal<Streams>(); }

DeviceOrder& order_on(int device) { return streams().order[static_cast<std::size_t>(device)]; }

void end_thread(void* thread_id) {
  const Lock lock;
  auto& per_thread = streams().per_thread;
  const std::uint64_t id = address_of(thread_id);
  const auto first = per_thread.lower_bound({id, 0});
  const auto last = per_thread.lower_bound({id + 1, 0});
  for (auto entry = first; entry != last; ++entry) abandon_capture(*entry->second);
  per_thread.erase(first, last);
}

StreamPtr default_stream(cudaStream_t handle) {
  const int device = require_context();
  if (this_thread().in_other_context) {
    auto& stream = order_on(device).of_other_context;
    if (!stream) stream = std::make_shared<Stream>(device, Stream::Kind::non_blocking);
    stream->in_other_context = true;
    return stream;
  }
  if (handle != cudaStreamPerThread) {
    auto& legacy = order_on(device).legacy;
    if (!legacy) legacy = std::make_shared<Stream>(device, Stream::Kind::legacy);
    return legacy;
  }
  const std::pair key{this_thread().id, device};
  auto& per_thread = streams().per_thread;
  if (const auto entry = per_thread.find(key); entry != per_thread.end()) return entry->second;
  pthread_setspecific(streams().thread_exit, to_pointer(key.first));
  return per_thread.emplace(key, std::make_shared<Stream>(device, Stream::Kind::blocking))
      .first->second;
}

// `past` holds `waits` and all that precedes them.
void join(Stream& stream, Clock past, std::vector<Stamp> waits) {
  past.forget_known();
  auto& order = order_on(stream.device);
  if (stream.kind == Stream::Kind::blocking) order.blocking.merge(past);
  for (const Stamp stamp : past.stamps()) {
    if (device_of(stamp.slot) != stream.device) order.everything.raise(stamp);
  }
  if (stream.head.before) {
    past.merge(*stream.head.before);
    past.forget_known();
  }
  stream.head.before = std::make_shared<const Clock>(std::move(past));
  append(stream, {.waits = std::move(waits)});
}

}  // namespace

Stream::Stream(int on_device, Kind of_kind)
    : device(on_device), kind(of_kind), id(++streams().ids), head{open_timeline(on_device), {}} {}

Stream::~Stream() { close_timeline(head.last.slot); }

cudaStream_t create_stream(unsigned flags, int priority) {
  require((flags & ~unsigned{cudaStreamNonBlocking}) == 0);
  const int device = current_device();
  auto stream = std::make_shared<Stream>(
      device, flags == 0 ? Stream::Kind::blocking : Stream::Kind::non_blocking);
  stream->priority = priority;
  stream->in_other_context = this_thread().in_other_context;
  auto& state = streams();
  if (state.free_handles.empty()) state.free_handles.push_back(fresh_handle<cudaStream_t>());
  const cudaStream_t handle = state.free_handles.back();
  state.table.live.emplace(handle, std::move(stream));
  state.free_handles.pop_back();
  ++device_at(device).usage.live_streams;
  return handle;
}

void destroy_stream(cudaStream_t handle) {
  auto& state = streams();
  const auto stream = state.table.find(handle, "stream");
  abandon_capture(*stream);
  state.free_handles.push_back(handle);
  state.table.live.erase(handle);
  --device_at(stream->device).usage.live_streams;
}

void destroy_streams(int device) {
  auto& state = streams();
  std::vector<cudaStream_t> doomed;
  for (const auto& [handle, stream] : state.table.live) {
    if (stream->device == device) doomed.push_back(handle);
  }
  for (const cudaStream_t handle : doomed) destroy_stream(handle);
  for (const auto& [key, stream] : state.per_thread) {
    if (key.second == device) abandon_capture(*stream);
  }
  std::erase_if(state.per_thread, [&](const auto& entry) { return entry.first.second == device; });
  order_on(device) = {};
}

StreamPtr find_stream(cudaStream_t handle) {
  const bool special =
      handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
  auto stream = special ? default_stream(handle) : streams().table.find(handle, "stream");
  require_healthy(stream->device);
  return stream;
}

StreamPtr touch_stream(cudaStream_t handle) {
  StreamPtr stream = find_stream(handle);
  if (stream->confined_to != 0 && stream->confined_to != this_thread().id)
    report(ViolationKind::other_threads_stream,
           "touches a stream that is confined to another thread");
  return stream;
}

void append(Stream& stream, Operation operation) {
  const Stamp stamp = enqueue(stream.head.last.slot, std::move(operation));
  stream.head.last = stamp;
  auto& order = order_on(stream.device);
  order.everything.raise(stamp);
  if (stream.kind == Stream::Kind::blocking) order.blocking.raise(stamp);
}

void join(Stream& stream, const Marker& marker) {
  if (stream.head.is_after(marker.last)) return;
  Clock past = marker.before ? *marker.before : Clock{};
  past.raise(marker.last);
  join(stream, std::move(past), {marker.last});
}

void order_implicitly(Stream& stream) {
  auto& order = order_on(stream.device);
  if (stream.kind == Stream::Kind::blocking && order.legacy) join(stream, order.legacy->head);
  if (stream.kind != Stream::Kind::legacy) return;
  forbid_legacy_stream_in_capture(stream.device);
  Clock past = std::exchange(order.blocking, {});
  past.forget_known();
  if (past.stamps().empty()) return;
  auto waits = past.stamps();
  join(stream, std::move(past), std::move(waits));
}

void synchronize(Marker marker, int device) {
  wait_until_done({&marker.last, 1}, device);
  learn(marker);
}

void synchronize_device(int device) {
  auto& everything = order_on(device).everything;
  everything.forget_known();
  const auto so_far = everything.stamps();
  wait_until_done(so_far, device);
  for (const Stamp stamp : so_far) learn(stamp);
}

cudaError_t query(Marker marker) {
  if (!poll(marker.last)) return cudaErrorNotReady;
  learn(marker);
  return cudaSuccess;
}

}  // namespace gpubuf::sim::detail
