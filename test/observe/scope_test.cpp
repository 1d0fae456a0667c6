#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <optional>
#include <thread>
#include <vector>

namespace gpubuf::test {

TEST_CASE("a scope gives the change and the peak inside it, and leaves the pool's peak alone") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  DeviceBuffer<char>(100'000, stream, pool).reset();
  DeviceBuffer<char> earlier(50, stream, pool);

  const MemoryScope scope("step", pool);
  CHECK(scope.label() == "step");
  earlier.reset();
  CHECK(scope.device_usage() == MemoryUsage{-50, 0, 0, 1});
  const DeviceBuffer<char> kept(100, stream, pool);
  pool.deallocate(pool.allocate(1000, stream), 1000, stream);
  CHECK(scope.device_usage() == MemoryUsage{50, 1050, 2, 2});
  CHECK(pool.stats().peak_live_bytes == 100'000);
}

TEST_CASE("a scope counts its own pool or all of them, pinned memory apart, and no other policy") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  drain();
  const MemoryScope all("all");
  const MemoryScope one("one", pool);
  const DeviceBuffer<char> a(1, stream, pool);
  const DeviceBuffer<char> b(10, stream);
  const DeviceBuffer<char, Owning, MallocAsync> c(100, stream);
  PinnedBuffer<char>::zeroed(1000).reset();
  CHECK(one.device_usage() == MemoryUsage{1, 1, 1, 0});
  CHECK(all.device_usage() == MemoryUsage{11, 11, 2, 0});
  CHECK(all.pinned_usage() == MemoryUsage{0, 1000, 1, 1});
}

TEST_CASE("a scope goes on after an earlier one ends and after the settings change") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  std::optional<MemoryScope> first(std::in_place, "first", pool);
  const MemoryScope second("second", pool);
  first.reset();
  const DebugOptions previous = set_debug({});
  const DeviceBuffer<char> x(10, stream, pool);
  set_debug(previous);
  CHECK(second.device_usage().change_bytes == 10);
}

TEST_CASE("a scope misses nothing that other threads do, while scopes open and close") {
  const DevicePool pool;
  const MemoryScope scope("threads", pool);
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      const Stream stream = Stream::create();
      for (int round = 0; round < 250; ++round) {
        const MemoryScope inner("round");
        DeviceBuffer<char>(100, stream, pool).reset();
      }
    });
  }
  threads.clear();
  const MemoryUsage usage = scope.device_usage();
  CHECK(usage == MemoryUsage{0, usage.peak_bytes, 1000, 1000});
  CHECK((usage.peak_bytes >= 100 && usage.peak_bytes <= 400));
}

}  // namespace gpubuf::test
