// Staging memory that short uploads hold while they wait for their stream.
#include "staging/staging_memory.hpp"

#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <deque>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>
#include <thread>
#include <vector>

#include "order/active_stream.hpp"
#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/runtime.hpp"
#include "support/staging.hpp"

namespace gpubuf::test {
namespace {

using detail::HeldBytes;

// Such a call could fall into a cudaDeviceReset that follows the upload.
TEST_CASE("an upload behind a busy stream makes no other thread call CUDA") {
  skip_without_workers();
  const FreshStaging staging;
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(mib);
  DeviceBuffer<std::byte> device(mib, stream);
  const auto calls_elsewhere = [] { return sim::call_count() - sim::this_thread_call_count(); };

  const Hold hold(stream);
  const std::uint64_t before = calls_elsewhere();
  copy_async(values, device, stream);
  REQUIRE(HeldBytes::left() == HeldBytes::allowance() - mib);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  CHECK(calls_elsewhere() == before);
}

TEST_CASE("uploads that have run give back what they held, however many streams are still busy") {
  constexpr std::size_t busy_streams = 20;
  const FreshStaging staging({.max_bytes = 64 * mib});
  std::vector<Stream> streams;
  std::deque<Hold> holds;
  while (streams.size() < 2 * busy_streams) {
    holds.emplace_back(streams.emplace_back(Stream::create()));
    // Not through copy_async, which leaves the copy to CUDA while the CPUs are busy.
    const detail::StreamScope scope(streams.back());
    HeldBytes held(mib, 0);
    REQUIRE(held);
    held.release_after(scope.stream().record());
  }
  const std::size_t wanted = HeldBytes::allowance() - busy_streams * mib;
  CHECK_FALSE(HeldBytes(wanted, 0));

  for (std::size_t i = 0; i < streams.size(); i += 2) {
    holds[i].release();
    REQUIRE_CUDA(cudaStreamSynchronize(streams[i]));
  }
  CHECK(HeldBytes(wanted, 0));
  CHECK_FALSE(HeldBytes(wanted + 1, 0));
  CHECK_FALSE(holds.back().timed_out());
}

}  // namespace
}  // namespace gpubuf::test
