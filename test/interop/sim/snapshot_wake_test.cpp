// Waking a pool on a device that has filled up meanwhile.
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/sim.hpp>

#include "observe/helpers.hpp"
#include "support/data.hpp"
#include "support/messages.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {

TEST_CASE("a handler makes room for a pool to wake, and without one the message says who sleeps") {
  RUN_ALONE();
  sim::set_memory_limit(0, 64 * mib);
  const OnDevice kind(unlimited);
  const auto values = pattern<char>(40 * mib);
  const Label label("weights");
  const auto weights = to_device(values, kind.stream, kind.pool);
  kind.pool.sleep();
  DeviceBuffer<char> rival(40 * mib, kind.stream);
  CHECK_REFUSED(OutOfMemory, Mentions("asleep", "\"weights\": 41943040 bytes"), kind.pool.wake());

  on_out_of_memory(kind.pool, [&](std::size_t bytes) {
    CHECK((bytes != 0 && snapshot(kind.pool).asleep));
    return !std::exchange(rival, {}).empty();
  });
  kind.pool.wake();
  CHECK(rival.empty());
  CHECK(same_bytes(to_host(weights, kind.stream), values));
}

}  // namespace gpubuf::test
