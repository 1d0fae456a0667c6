// DLPack's default streams, for a tensor on another device than the current one.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#if __has_include(<dlpack/dlpack.h>)

#include <gpubuf/dlpack.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>

#include "support/runtime.hpp"
#include "support/sim/alone.hpp"

namespace gpubuf::test {
namespace {

TEST_CASE("DLPack's streams 1 and 2 are those of the tensor's device, both ways") {
  RUN_ALONE();
  sim::set_device_count(2);
  sim::set_race_detection(true);
  const cudaStream_t named = GENERATE(cudaStreamLegacy, cudaStreamPerThread);
  REQUIRE_CUDA(cudaSetDevice(0));
  const Stream home = Stream::create({.device = 1});
  DeviceBuffer<int> buffer(1, home);
  fill_async(buffer, 7, home);
  DLManagedTensorVersioned* const tensor = to_dlpack(std::move(buffer), named);

  // As the other library would, on its own device.
  int seen = 0;
  REQUIRE_CUDA(cudaSetDevice(1));
  REQUIRE_CUDA(cudaMemcpyAsync(&seen, tensor->dl_tensor.data, 4, cudaMemcpyDefault, named));
  CHECK(seen == 7);
  REQUIRE_CUDA(cudaMemsetAsync(tensor->dl_tensor.data, 0, 4, named));
  REQUIRE_CUDA(cudaSetDevice(0));
  CHECK(read_value(from_dlpack<int>(tensor, named), 0, home) == 0);
}

}  // namespace
}  // namespace gpubuf::test

#else

TEST_CASE("DLPack across devices") { SKIP("dlpack.h is not installed"); }

#endif
