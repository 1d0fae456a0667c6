#include "staging/stage.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/copy.hpp>
#include <gpubuf/staging.hpp>
#include <system_error>

#include "staging/ring_shape.hpp"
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

  std::size_t fails_at = 0;
  std::size_t queued_to = 0;
};

TEST_CASE("a cargo's failure on any thread ends the copy, and gives the staging memory back") {
  const StreamScope scope(Stream::create());
  const Direction direction = GENERATE(Direction::upload, Direction::download);
  FailingCargo cargo;
  cargo.fails_at = GENERATE(std::size_t{0}, 50 * mib, 100 * mib - 1);
  CHECK_THROWS_AS(stage(cargo, 100 * mib, direction, scope.stream(), Completion::queued),
                  std::system_error);
  if (direction == Direction::upload) CHECK(cargo.queued_to <= cargo.fails_at);
  CHECK(staging_stats().live_bytes == 0);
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
  const Stream stream = Stream::create();
  const DeviceBuffer<std::byte> device(2 * mib, stream);
  // The rest may end at any moment, so only a copy that lies wholly within one counts.
  CHECK(test::eventually([&] {
    set_staging_options({.enabled = false});
    set_staging_options({});
    for (int round = 0; round < 100 && !cpus_are_too_busy(2 * mib); ++round) {
      parallel_for(20'000, [](std::size_t) {
        for (int i = 0; i < 100; ++i) cpu_relax();
      });
    }
    return to_host(device, stream).size() == 2 * mib && staging_stats().reserved_bytes == 0;
  }));
  CHECK_FALSE(cpus_are_too_busy(64 * mib));

  const RingShare another_copy;
  CHECK(to_host(device, stream).size() == 2 * mib);
  CHECK(staging_stats().reserved_bytes != 0);
}

}  // namespace
}  // namespace gpubuf::detail
