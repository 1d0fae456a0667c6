#include "order/stream_table.hpp"

#include <array>
#include <deque>

namespace gpubuf::detail {
namespace {

using Kind = StreamState::Kind;

/// Entries are only ever added, so reading takes no lock. There is one for each distinct handle,
/// and CUDA reuses those.
class HandleTable {
public:
  struct Entry {
    std::atomic<cudaStream_t> key;  // cleared when the handle has died under its users
    Entry* next;
    StreamState state;
  };

  Entry& find_or_add(cudaStream_t handle) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    auto& bucket = buckets_[reinterpret_cast<std::uintptr_t>(handle) * golden_ratio >> (64 - bits)];
    if (Entry* const entry = find(bucket, handle)) return *entry;
    const std::lock_guard lock(mutex_);
    if (Entry* const entry = find(bucket, handle)) return *entry;
    bucket.store(new Entry{handle, bucket.load(), StreamState(handle)});
    return *bucket.load();
  }

  std::vector<StreamState*> states() {
    std::vector<StreamState*> all;
    for (const auto& bucket : buckets_) {
      for (Entry* entry = bucket.load(); entry != nullptr; entry = entry->next) {
        if (entry->key.load() != nullptr) all.push_back(&entry->state);
      }
    }
    return all;
  }

private:
  static constexpr int bits = 12;

  static Entry* find(const std::atomic<Entry*>& bucket, cudaStream_t handle) noexcept {
    Entry* entry = bucket.load();
    while (entry != nullptr && entry->key.load() != handle) entry = entry->next;
    return entry;
  }

  std::array<std::atomic<Entry*>, std::size_t{1} << bits> buckets_{};
  Mutex<LockRank::stream_table> mutex_;
};

constinit HandleTable table;

/// The states of default streams, which all share a handle. One with no user is taken again.
struct DefaultStates {
  Mutex<LockRank::default_streams> mutex;
  std::deque<StreamState> legacy;
  std::deque<StreamState> per_thread;
  std::array<std::atomic<StreamState*>, max_devices> legacy_of_device{};
};

struct ThreadStreams {
  std::array<StreamRef, max_devices> of_device;

  ~ThreadStreams() {
    ended = true;
    if (!on_main_thread()) return;
    for (StreamRef& stream : of_device) stream.detach();  // the process is exiting
  }

  static inline thread_local bool ended = false;
};

}  // namespace

StreamRef legacy_stream(Context& context) {
  auto& states = immortal<DefaultStates>();
  auto& slot = states.legacy_of_device[static_cast<std::size_t>(context.device())];
  const auto is_current = [&] { return slot.load() && &slot.load()->context() == &context; };
  if (!is_current()) {
    const std::lock_guard lock(states.mutex);
    if (!is_current()) {
      StreamState& state = states.legacy.emplace_back(cudaStreamLegacy);
      static_cast<void>(state.try_open(Kind::legacy, context));  // that user never leaves
      slot.store(&state);
    }
  }
  return StreamRef(*slot.load());
}

StreamRef this_thread_stream(Context& context) {
  if (ThreadStreams::ended) return legacy_stream(context);
  static thread_local ThreadStreams streams;
  StreamRef& stream = streams.of_device[static_cast<std::size_t>(context.device())];
  if (stream && &stream->context() == &context) return stream;

  stream = {};
  auto& states = immortal<DefaultStates>();
  const std::lock_guard lock(states.mutex);
  for (std::size_t i = 0; !stream; ++i) {
    if (i == states.per_thread.size()) states.per_thread.emplace_back(cudaStreamPerThread);
    StreamState& state = states.per_thread[i];
    if (state.try_open(Kind::per_thread, context)) stream = StreamRef::adopt(&state);
  }
  return stream;
}

Stream default_stream_on(int device, const Stream& stream) {
  const StreamRef given = resolve(stream);
  if (!given->is_default() || given->context().device() == device) return stream;
  Context& context = Context::of(device);
  return (given->handle() == cudaStreamLegacy ? legacy_stream(context)
                                              : this_thread_stream(context))
      ->stream();
}

StreamRef register_created(cudaStream_t handle, Context& context) {
  while (true) {
    HandleTable::Entry& entry = table.find_or_add(handle);
    if (entry.state.try_open(Kind::owned, context)) return StreamRef::adopt(&entry.state);
    entry.key.store(nullptr);
  }
}

std::vector<StreamState*> named_streams() { return table.states(); }

StreamRef resolve_uncounted(cudaStream_t handle, bool& seen_live) {
  if (handle == nullptr) return legacy_stream(Context::current());
  while (true) {
    HandleTable::Entry& entry = table.find_or_add(handle);
    if (!entry.state.try_retain()) seen_live = entry.state.open_raw();
    StreamRef stream = StreamRef::adopt(&entry.state);
    if (stream->context().alive()) return stream;
    entry.key.store(nullptr);
  }
}

}  // namespace gpubuf::detail
