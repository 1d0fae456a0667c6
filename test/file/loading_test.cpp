// CUDA loads a kernel on demand, and its first launch then waits for all that is running.
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>

#include "lifetime/process.hpp"
#include "support/hold.hpp"

namespace gpubuf::test {
namespace {

TEST_CASE("the first fill and the first batch do not wait for other streams") {
  lifetime::require_child_processes();
  CHECK(lifetime::complaints_of_case("the first kernels of a process") == "");
}

TEST_CASE("the first kernels of a process", "[.]") {
  using Triple = std::array<char, 3>;
  const Stream stream = Stream::create();
  const Stream held = Stream::create();
  DeviceBuffer<Triple> buffer(16, stream);
  const Hold hold(held);
  fill_async(buffer.subview(0, 8), Triple{1, 2, 3}, stream);
  CopyBatch batch;
  for (std::size_t i = 0; i < 8; ++i) batch.add(buffer.subview(i, 1), buffer.subview(8 + i, 1));
  batch.submit(stream);
  CHECK(read_value(buffer, 15, stream) == Triple{1, 2, 3});
  CHECK_FALSE(hold.timed_out());
}

}  // namespace
}  // namespace gpubuf::test
