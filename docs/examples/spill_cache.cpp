// A cache on the device that makes room for the rest of the program, by moving its least recently
// used entries to the host when the pool runs out.
#include <algorithm>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/snapshot.hpp>
#include <list>
#include <map>
#include <vector>

using namespace gpubuf;

namespace {

/// For one thread and one stream.
class SpillingCache {
public:
  SpillingCache(const DevicePool& pool, const Stream& stream) : pool_(pool), stream_(stream) {
    on_out_of_memory(pool_, [this](std::size_t bytes) {
      return bytes <= pool_.stats().max_bytes && spill_oldest();
    });
  }
  SpillingCache(const SpillingCache&) = delete;
  SpillingCache& operator=(const SpillingCache&) = delete;
  ~SpillingCache() { on_out_of_memory(pool_, {}); }

  void put(int key, const std::vector<float>& values) {
    const Label label("cache");
    DeviceBuffer<float> data = to_device(values, stream_, pool_);
    std::erase_if(on_device_, [&](const Entry& entry) { return entry.key == key; });
    on_host_.erase(key);
    on_device_.push_back({key, std::move(data)});
  }

  /// The view lasts until the next allocation from the pool.
  DeviceView<float> get(int key) {
    const auto entry = std::ranges::find(on_device_, key, &Entry::key);
    if (entry != on_device_.end()) {
      on_device_.splice(on_device_.end(), on_device_, entry);
    } else {
      const Label label("cache");
      on_device_.push_back({key, to_device(on_host_.at(key), stream_, pool_)});
      on_host_.erase(key);
    }
    return on_device_.back().data;
  }

  [[nodiscard]] std::size_t spilled() const { return on_host_.size(); }

private:
  struct Entry {
    int key;
    DeviceBuffer<float> data;
  };

  bool spill_oldest() {
    if (on_device_.empty()) return false;
    const Entry& oldest = on_device_.front();
    auto copy = PinnedBuffer<float>::uninitialized(oldest.data.size());
    copy_async(oldest.data, copy, stream_);
    on_host_.emplace(oldest.key, std::move(copy));
    on_device_.pop_front();  // no wait: its memory is reused after the copy
    return true;
  }

  DevicePool pool_;
  Stream stream_;
  std::list<Entry> on_device_;  // the least recently used first
  std::map<int, PinnedBuffer<float>> on_host_;
};

}  // namespace

int main() {
  constexpr int entries = 12;
  constexpr std::size_t length = 1 << 20;  // 4 MiB
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 32 << 20});
  SpillingCache cache(pool, stream);
  for (int key = 0; key < entries; ++key) cache.put(key, std::vector(length, float(key)));
  const std::size_t spilled = cache.spilled();

  const DeviceBuffer<float> scratch(4 * length, stream, pool);  // the cache gives way
  std::printf("entries on the host: %zu, then %zu\n", spilled, cache.spilled());

  bool right = spilled != 0 && cache.spilled() > spilled;
  for (int key = 0; key < entries; ++key) {
    const HostVector<float> values = to_host(cache.get(key), stream);
    right &= std::ranges::count(values, float(key)) == length;
  }
  return right ? 0 : 1;
}
