// Blurs an image through a texture, and checks every pixel.
#include <algorithm>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/pitched.hpp>
#include <vector>

using namespace gpubuf;

namespace {

constexpr int height = 600;
constexpr int width = 1001;

__global__ void blur(cudaTextureObject_t input, PitchedView<float, 2> output) {
  const unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
  if (y >= output.extent(0) || x >= output.extent(1)) return;
  float sum = 0;
  for (float dy = -0.5f; dy < 2; ++dy) {
    for (float dx = -0.5f; dx < 2; ++dx)
      sum += tex2D<float>(input, static_cast<float>(x) + dx, static_cast<float>(y) + dy);
  }
  output(y, x) = sum / 16;
}

void check(cudaError_t result, const char* call) {
  if (result != cudaSuccess) throw CudaError(result, call);
}

/// Outside the image, it gives the nearest pixel.
cudaTextureObject_t texture_over(PitchedBuffer<float, 2>& image) {
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypePitch2D;
  resource.res.pitch2D = {image.data(), cudaCreateChannelDesc<float>(), image.extent(1),
                          image.extent(0), image.pitch_bytes()};
  cudaTextureDesc sampling{};
  sampling.addressMode[0] = sampling.addressMode[1] = cudaAddressModeClamp;
  cudaTextureObject_t texture = 0;
  check(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr),
        "cudaCreateTextureObject");
  return texture;
}

float blurred_on_host(PitchedSpan<const float, 2> pixels, int y, int x) {
  float sum = 0;
  for (int row = y - 1; row <= y + 1; ++row) {
    for (int column = x - 1; column <= x + 1; ++column)
      sum += pixels(std::clamp(row, 0, height - 1), std::clamp(column, 0, width - 1));
  }
  return sum / 16;
}

}  // namespace

int main() {
  // Small whole numbers, so that the sums are exact.
  std::vector<float> pixels(height * width);
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<float>(i * 7919 % 256);

  const Stream stream = Stream::create();
  PitchedBuffer<float, 2> image({height, width}, stream);
  PitchedBuffer<float, 2> blurred(image.extents(), stream);
  copy_async(pixels, image, stream);
  const cudaTextureObject_t texture = texture_over(image);
  launch(blur, {{(width + 31) / 32, (height + 7) / 8}, {32, 8}}, stream, texture, blurred);
  const HostVector<float> result = to_host(blurred, stream);
  check(cudaDestroyTextureObject(texture), "cudaDestroyTextureObject");

  const PitchedSpan<const float, 2> before(pixels, {height, width});
  const PitchedSpan<const float, 2> after(result, {height, width});
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      if (after(y, x) == blurred_on_host(before, y, x)) continue;
      std::fprintf(stderr, "pixel (%d, %d) is wrong\n", y, x);
      return 1;
    }
  }
  std::printf("blurred and verified %zu pixels\n", result.size());
}
