// The program of docs/guide.md, at each of its steps.
#include <algorithm>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/graph.hpp>
#include <span>
#include <vector>

using namespace gpubuf;

__global__ void square(DeviceView<float> x) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < x.size()) x[i] *= x[i];
}

void square_all(DeviceView<float> x, const Stream& stream) {
  launch(square, {(x.size() + 255) / 256, 256}, stream, x);
}

std::vector<float> squares(const std::vector<float>& input) {
  const Stream stream = Stream::create();
  DeviceBuffer<float> x = to_device(input, stream);
  square_all(x, stream);
  return to_host(x, stream);
}

struct Pipeline {
  Stream up = Stream::create(), work = Stream::create(), down = Stream::create();
  DevicePool pool;

  void run(std::span<float> data) const {
    for (std::size_t at = 0; at < data.size(); at += 1 << 20) {
      const auto chunk = data.subspan(at, std::min<std::size_t>(1 << 20, data.size() - at));
      DeviceBuffer<float> x = to_device_async(chunk, up, pool);
      work.wait(up);
      square_all(x, work);
      down.wait(work);
      copy_async(x, chunk, down);
    }  // x is dropped here, while all three steps are still queued
    up.wait(down);
  }
};

int main() {
  bool is_right = squares({1, 2, 3}) == std::vector<float>{1, 4, 9};

  PinnedVector<float> data(20'000'000, 2.0f);
  const Pipeline pipeline;
  pipeline.run(data);
  pipeline.up.synchronize();
  is_right &= std::ranges::count(data, 4.0f) == std::ssize(data);

  const Pipeline small{.pool = DevicePool({.max_bytes = 16 << 20})};
  small.run(data);
  small.up.synchronize();
  std::printf("%zu MiB at most\n", small.pool.stats().peak_reserved_bytes >> 20);
  is_right &= std::ranges::count(data, 16.0f) == std::ssize(data);

  const Graph graph = Graph::capture(small.up, [&] { small.run(data); });
  graph.launch(small.up);
  small.up.synchronize();
  is_right &= std::ranges::count(data, 256.0f) == std::ssize(data);
  return is_right ? 0 : 1;
}
