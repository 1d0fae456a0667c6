#include "order/stream_table.hpp"

#include <deque>

namespace gpubuf::detail {
namespace {

using Kind = StreamState::Kind;

// A handle is the address of the driver's object, and a busy process can go through thousands
// before it meets one again. So a new handle takes over the state of one that is out of use, and
// with it an arena in every pool. Nobody tells the library that a raw stream has been destroyed;
// one that was not loses only its place in those pools.
constexpr std::chrono::milliseconds shortest_era{100};
// The table grows when this many in a row are in use, and so levels off near twice their number.
constexpr int looks_for_spare_entry = 16;

/// Reading takes no lock. Entries are never destroyed but can change their key, so a reader may
/// miss one, and must check what it has found.
class HandleTable {
public:
  struct Entry;
  using Link = std::atomic<Entry*>;
  struct Entry {
    explicit Entry(cudaStream_t handle) noexcept : state(handle) {}

    std::atomic<cudaStream_t> key{nullptr};  // cleared when the handle has died under its users
    Link next{nullptr};
    StreamState state;
    // Under the table's lock.
    Link* bucket = nullptr;
    Entry* next_of_all = this;  // a ring
  };

  Entry& find_or_add(cudaStream_t handle) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    Link& bucket = buckets_[reinterpret_cast<std::uintptr_t>(handle) * golden_ratio >> (64 - bits)];
    if (Entry* const entry = find(bucket, handle)) return *entry;
    const std::lock_guard lock(mutex_);
    if (Entry* const entry = find(bucket, handle)) return *entry;
    Entry* entry = take_spare(handle);
    if (entry == nullptr) {
      entry = new Entry(handle);
      if (hand_ != nullptr) entry->next_of_all = std::exchange(hand_->next_of_all, entry);
      hand_ = entry;
    }
    entry->key.store(handle);
    entry->bucket = &bucket;
    entry->next.store(bucket.load());
    bucket.store(entry);
    return *entry;
  }

private:
  static constexpr int bits = 12;

  static Entry* find(const Link& bucket, cudaStream_t handle) noexcept {
    Entry* entry = bucket.load();
    while (entry != nullptr && entry->key.load() != handle) entry = entry->next.load();
    return entry;
  }

  // Needs mutex_. The entry is in no bucket afterwards.
  Entry* take_spare(cudaStream_t handle) noexcept {
    const auto now = std::chrono::steady_clock::now();
    if (now - era_began_ >= shortest_era) {
      era_began_ = now;
      StreamState::begin_era();
    }
    for (int look = 0; hand_ != nullptr && look < looks_for_spare_entry; ++look) {
      Entry& entry = *(hand_ = hand_->next_of_all);
      if (!entry.state.is_out_of_use() || !entry.state.try_pass_to(handle)) continue;
      Link* link = entry.bucket;
      while (link->load() != &entry) link = &link->load()->next;
      link->store(entry.next.load());
      return &entry;
    }
    return nullptr;
  }

  std::array<Link, std::size_t{1} << bits> buckets_{};
  Mutex<LockRank::stream_table> mutex_;
  Entry* hand_ = nullptr;  // where the last look for a spare entry ended
  std::chrono::steady_clock::time_point era_began_;
};

constinit HandleTable table;

/// The states of default streams, which all share a handle. One with no user is taken again.
struct DefaultStates {
  Mutex<LockRank::stream_table> mutex;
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
      static_cast<void>(
          state.try_open(cudaStreamLegacy, Kind::legacy, context));  // that user never leaves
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
    if (state.try_open(cudaStreamPerThread, Kind::per_thread, context))
      stream = StreamRef::adopt(&state);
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
    if (entry.state.try_open(handle, Kind::owned, context)) return StreamRef::adopt(&entry.state);
    cudaStream_t key = handle;
    entry.key.compare_exchange_strong(key, nullptr);
  }
}

StreamRef resolve_uncounted(cudaStream_t handle, bool& seen_live) {
  if (handle == nullptr) return legacy_stream(Context::current());
  while (true) {
    HandleTable::Entry& entry = table.find_or_add(handle);
    StreamRef stream = entry.state.open_raw(handle, seen_live);
    if (!stream) continue;
    // CUDA never gives a stream's id again, so a life that it has just named is of a living
    // context.
    if (seen_live || stream->context().alive()) return stream;
    entry.key.store(nullptr);
  }
}

}  // namespace gpubuf::detail
