#include "staging/ring.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/copy.hpp>
#include <gpubuf/staging.hpp>
#include <system_error>

#include "base/contention.hpp"
#include "support/runtime.hpp"
#include "support/staging.hpp"

namespace gpubuf::detail {
namespace {

class FailingCargo final : public Cargo {
public:
  void move(std::size_t offset, std::size_t bytes, std::byte*, Caching) override {
    if (offset <= fails_at && fails_at < offset + bytes)
      throw std::system_error(EIO, std::generic_category());
  }
  void queue(std::size_t offset, std::size_t bytes, std::byte*, cudaStream_t) override {
    queued_to = offset + bytes;
  }
  [[nodiscard]] DeviceSide device_side() const noexcept override { return DeviceSide::copy_engine; }

  std::size_t fails_at = 0;
  std::size_t queued_to = 0;
};

TEST_CASE("a cargo's failure on any thread ends the copy, and gives the staging memory back") {
  const StreamScope scope(Stream::create());
  const Direction direction = GENERATE(Direction::upload, Direction::download);
  FailingCargo cargo;
  cargo.fails_at = GENERATE(std::size_t{0}, 50 * mib, 100 * mib - 1);
  CHECK_THROWS_AS(run_ring(cargo, 100 * mib, direction, scope.stream(), Completion::queued),
                  std::system_error);
  if (direction == Direction::upload) CHECK(cargo.queued_to <= cargo.fails_at);
  CHECK(staging_stats().live_bytes == 0);
}

TEST_CASE("a stray stall changes nothing, and stalls that go on are kept to a small share") {
  using namespace std::chrono_literals;
  const auto unknown = [] { return CpuLoad::partial; };
  Contention contention;
  const auto start = Contention::Clock::now();
  for (int worker = 0; worker < 14; ++worker) contention.note_stall(start, start + 3ms);
  CHECK_FALSE(contention.is_high(start + 3ms));

  std::chrono::microseconds stalled{0};
  for (auto now = start + 3ms; now < start + 10s; now += 100us) {
    if (contention.is_high(now, unknown)) continue;
    contention.note_stall(now, now + 3ms);
    now += 3ms;
    stalled += 3ms;
  }
  CHECK(stalled < 500ms);
  CHECK_FALSE(contention.is_high(start + 11s, unknown));
}

TEST_CASE("once workers keep losing their CPUs, short copies do without them") {
  test::skip_without_workers();
  const test::FreshStaging staging;
  std::vector<std::jthread> rivals(CpuMask::of_this_thread().usable_cpus());
  for (std::jthread& rival : rivals) {
    rival = std::jthread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) cpu_relax();
    });
  }
  CHECK(test::eventually([] {
    parallel_for(20'000, [](std::size_t) {
      for (int i = 0; i < 100; ++i) cpu_relax();
    });
    return cpus_are_too_busy(2 * mib);
  }));

  const auto now = Contention::Clock::now();
  worker_contention().note_stall(now, now + std::chrono::minutes(1));
  const Stream stream = Stream::create();
  const DeviceBuffer<std::byte> device(2 * mib, stream);
  CHECK(to_host(device, stream).size() == 2 * mib);
  CHECK(staging_stats().reserved_bytes == 0);
  CHECK_FALSE(cpus_are_too_busy(64 * mib));

  const RingShare another_copy;
  CHECK(to_host(device, stream).size() == 2 * mib);
  CHECK(staging_stats().reserved_bytes != 0);
}

TEST_CASE("contention lasts for a while if every CPU is taken, but only stalls begin it") {
  using namespace std::chrono_literals;
  const auto busy = [] { return CpuLoad::full; };
  Contention contention;
  const auto start = Contention::Clock::now();
  CHECK_FALSE(contention.is_high(start, busy));
  contention.note_stall(start, start + 50ms);
  CHECK(contention.is_high(start + 3s, busy));
  CHECK_FALSE(contention.is_high(start + 4s, [] { return CpuLoad::partial; }));
  CHECK_FALSE(contention.is_high(start + 5s, busy));
  contention.note_stall(start + 6s, start + 7s);
  CHECK_FALSE(contention.is_high(start + 60s, busy));
}

TEST_CASE("stalls count for nothing while the caller has the machine to itself") {
  using namespace std::chrono_literals;
  Contention contention;
  const auto start = Contention::Clock::now();
  contention.note_stall(start, start + 50ms);
  CHECK_FALSE(contention.is_high(start + 60ms, [] { return CpuLoad::caller_alone; }));
  CHECK(contention.is_high(start + 80ms, [] { return CpuLoad::partial; }));
}

TEST_CASE("losing the CPU beside other callers' jobs is no stall") {
  const test::FreshStaging staging;
  std::vector<std::jthread> rivals(2 * CpuMask::of_this_thread().usable_cpus());
  for (std::jthread& rival : rivals) {
    rival = std::jthread([](const std::stop_token& stop) {
      StallWatch watch;
      while (!stop.stop_requested()) watch.tick(false);
    });
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  CHECK_FALSE(cpus_are_too_busy(2 * mib));
}

}  // namespace
}  // namespace gpubuf::detail
