// Runs a model that is eight times as large as its pool's limit. Each layer is uploaded while the
// one before it runs: from pinned memory, as one graph, from ordinary memory and from a file.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/graph.hpp>
#include <gpubuf/safetensors.hpp>
#include <numeric>
#include <string>
#include <vector>

using namespace gpubuf;

namespace {

constexpr std::size_t limit = 32 << 20;
constexpr std::size_t layers = 32;
constexpr std::size_t width = 8 * limit / layers / sizeof(unsigned);

/// Stands in for a layer. Its result depends on every weight, and on the order of the layers.
__global__ void apply(DeviceView<const unsigned> weights, DeviceView<unsigned> x) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  x[i] = 3 * x[i] + weights[i];
}

void save(const std::filesystem::path& path, const std::vector<std::vector<unsigned>>& model) {
  const Stream stream = Stream::create();
  Tensors tensors;
  for (std::size_t i = 0; i < layers; ++i)
    tensors[std::to_string(i)] = Tensor::of(to_device(model[i], stream).share());
  save_safetensors(path, tensors, stream);
}

}  // namespace

int main() {
  std::vector<std::vector<unsigned>> ordinary(layers, std::vector<unsigned>(width));
  std::vector<PinnedVector<unsigned>> pinned;
  std::vector<unsigned> expected(width);
  for (std::vector<unsigned>& weights : ordinary) {
    std::iota(weights.begin(), weights.end(), static_cast<unsigned>(pinned.size()) * 1000003);
    pinned.emplace_back(weights.begin(), weights.end());
    for (std::size_t i = 0; i < width; ++i) expected[i] = 3 * expected[i] + weights[i];
  }
  const std::filesystem::path path = std::filesystem::temp_directory_path() /
                                     ("gpubuf-" + std::to_string(getpid()) + ".safetensors");
  save(path, ordinary);

  const DevicePool pool({.max_bytes = limit});
  const Stream up = Stream::create();
  const Stream work = Stream::create();
  DeviceBuffer<unsigned> x(width, work);

  const auto run = [&](auto upload) {
    fill_async(x, 0U, work);
    up.wait(work);
    for (std::size_t i = 0; i < layers; ++i) {
      const auto weights = upload(i);
      work.wait(up);
      launch(apply, {width / 256, 256}, work, weights, x);
    }  // the next uploads take this memory, once its kernel has run
  };
  const auto from_pinned = [&](std::size_t i) { return to_device_async(pinned[i], up, pool); };
  const auto from_ordinary = [&](std::size_t i) { return to_device(ordinary[i], up, pool); };
  const auto from_file = [&](std::size_t i) {
    const std::string name = std::to_string(i);
    return load_safetensors(path, up, {.names = {name}, .pool = pool}).at(name).as<unsigned>();
  };

  bool all_are_right = true;
  const auto check = [&](const char* how) {
    const bool is_right = std::ranges::equal(to_host(x, work), expected);
    std::printf("%s: %s, in %zu MiB\n", how, is_right ? "right" : "WRONG",
                pool.stats().peak_reserved_bytes >> 20);
    all_are_right &= is_right;
    fill_async(x, 0U, work);
  };

  run(from_pinned);
  check("from pinned memory");
  run(from_ordinary);
  check("from ordinary memory");
  run(from_file);
  check("from a file");
  std::filesystem::remove(path);

  const Graph graph = Graph::capture(work, [&] { run(from_pinned); });
  graph.launch(work);
  check("as one graph");
  return all_are_right ? 0 : 1;
}
