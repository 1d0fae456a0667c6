// Frees that a capture has put off, and the calls that come to depend on them.
#include <gpubuf/sim.hpp>

#include "lifetime/helpers.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test::lifetime {
namespace {

TEST_CASE("a pool at its limit does not wait for a busy stream of another device", "[lifetime]") {
  RUN_ALONE();
  sim::set_device_count(2);
  const Stream elsewhere = Stream::create({.device = 1});
  const RawStream raw;
  Hold hold(elsewhere);

  const PinnedPool pinned({.max_bytes = 2 * mib, .all_uses_announced = true});
  auto block = PinnedBuffer<char>::uninitialized(2 * mib, pinned);
  use_on(block, raw);
  Graph(raw.get(), [&] { block.reset(); }).destroy();
  CHECK(eventually([&] {
    try {
      return PinnedBuffer<char>::uninitialized(2 * mib, pinned).size() == 2 * mib;
    } catch (const OutOfMemory&) {  // until CUDA has reported the end of the graph
      return false;
    }
  }));

  const DevicePool pool({.max_bytes = 8 * mib});
  DeviceBuffer<char> last_user(0, raw, pool);
  DeviceBuffer<char>(8 * mib, raw, pool).reset();
  Graph(raw.get(), [&] { last_user.reset(); }).destroy();
  CHECK(DeviceBuffer<char>(8 * mib, Stream::create(), pool).size() == 8 * mib);

  hold.release();
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("adopted memory of one graph does not become a node of the next", "[lifetime]") {
  const Stream stream = Stream::create();
  int* data = nullptr;
  const Graph allocating(stream, [&] { data = Owner<MallocAsync>(count, stream).release(); });
  allocating.launch(stream);
  stream.synchronize();
  auto adopted = Owner<MallocAsync>::adopt(data, count, stream);
  fill_async(adopted, original, stream);

  const Graph next(stream, [&] { adopted.reset(); });
  next.launch(stream);
  next.launch(stream);
  CHECK(all_are(to_host(borrow(data, count), stream), original));
}

TEST_CASE("a waited copy that fails has stopped writing when it throws", "[lifetime][failure]") {
  const Stream stream = GENERATE(false, true) ? Stream::per_thread() : Stream::create();
  const auto source = filled(original, stream, Pooled());
  PinnedVector<int> destination(count);
  for (std::uint64_t call = 1;; ++call) {
    sim::fail_call(call);
    try {
      copy_sync(source, destination, stream);
    } catch (const CudaError&) {  // the check below holds either way
    }
    if (!sim::clear_failure()) break;
    std::ranges::fill(destination, marker);
    stream.synchronize();
    REQUIRE(all_are(destination, marker));
  }
}

}  // namespace
}  // namespace gpubuf::test::lifetime
