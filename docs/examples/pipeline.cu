// Sends a std::vector through a kernel in chunks, with upload, kernel and download overlapped by
// one thread, and checks every element.
#include <algorithm>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/transfer.hpp>
#include <numeric>
#include <span>
#include <vector>

using namespace gpubuf;

namespace {

__global__ void transform(DeviceView<float> data) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < data.size()) data[i] = 2 * data[i] + 1;
}

void run(std::span<const float> input, std::span<float> output, std::size_t chunk) {
  const Stream up = Stream::create(), work = Stream::create(), down = Stream::create();
  std::vector<Transfer> transfers;
  for (std::size_t at = 0; at < input.size(); at += chunk) {
    DeviceBuffer<float> x(std::min(chunk, input.size() - at), up);
    transfers.push_back(start_copy(input.subspan(at, x.size()), x, up));
    work.wait(up);
    launch(transform, {static_cast<unsigned>((x.size() + 255) / 256), 256}, work, x);
    down.wait(work);
    transfers.push_back(start_copy(x, output.subspan(at, x.size()), down));
  }  // the pool reuses each buffer once its download has run
  for (const Transfer& transfer : transfers) transfer.wait();
}

}  // namespace

int main() {
  std::vector<float> input(5'000'000);
  std::iota(input.begin(), input.end(), 0.0f);
  std::vector<float> output(input.size());
  run(input, output, 1 << 20);

  const bool is_right = std::ranges::equal(input, output, {}, [](float x) { return 2 * x + 1; });
  std::puts(is_right ? "every element is right" : "an element is wrong");
  return is_right ? 0 : 1;
}
