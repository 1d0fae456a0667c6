// What sleep gives back, and what happens when memory runs out around it.
#include <sys/resource.h>
#include <unistd.h>

#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <gpubuf/sim.hpp>

#include "lifetime/helpers.hpp"
#include "support/sanitizer.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test::lifetime {
namespace {

using Catch::Matchers::ContainsSubstring;
using Ints = DeviceBuffer<int>;

std::size_t free_on_device() {
  std::size_t free = 0;
  std::size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total));
  return free;
}

TEST_CASE("wake on a full device throws, loses nothing, and can be tried again") {
  RUN_ALONE();
  sim::set_memory_limit(0, 512 * mib);
  const Stream stream = Stream::create();
  const DevicePool pool;
  const DevicePool other;
  Ints x(75 * mib, stream, pool);
  const DeviceView<int> end = x.subview(x.size() - count);
  fill_async(end, original, stream);
  pool.sleep();
  CHECK(free_on_device() == 512 * mib);

  Ints squatter(60 * mib, stream, other);
  CHECK_THROWS_AS(pool.wake(), OutOfMemory);
  CHECK_THROWS_WITH(pool.wake(), ContainsSubstring("sleeps on"));
  CHECK(pool.asleep());
  CHECK(free_on_device() == 272 * mib);
  squatter.reset();  // wake takes it from the other pool
  pool.wake();
  CHECK(all_are(to_host(end, stream), original));
}

TEST_CASE("sleep without host memory throws, and leaves the pool awake and whole") {
  RUN_ALONE();
  if (test::has_host_sanitizer()) SKIP("a sanitizer cannot live under a limit on addresses");
  const Stream stream = Stream::create();
  const DevicePool pool;
  Ints x(64 * mib, stream, pool);
  fill_async(x.subview(0, count), original, stream);
  stream.synchronize();
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit limit{};
  REQUIRE(getrlimit(RLIMIT_AS, &limit) == 0);
  const rlimit tight{pages * static_cast<std::size_t>(getpagesize()) + 200 * mib, limit.rlim_max};
  REQUIRE(setrlimit(RLIMIT_AS, &tight) == 0);
  CHECK_THROWS_WITH(pool.sleep(), ContainsSubstring("host memory"));
  REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
  CHECK_FALSE(pool.asleep());
  CHECK(all_are(to_host(x.subview(0, count), stream), original));
}

}  // namespace
}  // namespace gpubuf::test::lifetime
