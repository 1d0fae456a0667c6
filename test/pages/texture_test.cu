#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>

#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

__global__ void fetch(cudaTextureObject_t texture, float* result) {
  *result = tex1Dfetch<float>(texture, 999);
}

TEST_CASE("a texture can be made over a pooled buffer that follows a small one") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  DeviceBuffer<float> result(1, stream, pool);
  DeviceBuffer<float> texels(1000, stream, pool);
  fill_async(texels, 2.5f, stream);

  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeLinear;
  resource.res.linear = {texels.data(), cudaCreateChannelDesc<float>(), texels.size_bytes()};
  const cudaTextureDesc sampling{};
  cudaTextureObject_t texture = 0;
  REQUIRE_CUDA(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  fetch<<<1, 1, 0, stream>>>(texture, result.data());
  CHECK(read_value(result, 0, stream) == 2.5f);
  REQUIRE_CUDA(cudaDestroyTextureObject(texture));
}

}  // namespace
}  // namespace gpubuf::test
