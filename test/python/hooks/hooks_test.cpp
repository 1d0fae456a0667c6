// The allocator of gpubuf.torch.install on the simulator, called as PyTorch calls it.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "python/torch_allocator.hpp"
#include "support/hold.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

using namespace python;

constexpr std::size_t bytes = 2 * mib;

std::size_t reserved(int device) { return installed_pool(device).stats().reserved_bytes; }

class Tensor {
public:
  explicit Tensor(cudaStream_t home, int device = 0)
      : data_(torch_allocate(bytes, device, home)), device_(device), home_(home) {}
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;
  ~Tensor() { drop(); }

  void drop() { torch_free(std::exchange(data_, nullptr), bytes, device_, home_); }
  void record(cudaStream_t stream) const { torch_record_stream(data_, stream); }
  void fill(int value, cudaStream_t stream) const {
    check_cuda(cudaMemsetAsync(data_, value, bytes, stream));
  }
  /// Queues a kernel that stores the first byte in `result`.
  void read(int& result, cudaStream_t stream) const {
    check_cuda(sim::launch(stream, "read", {sim::reads(data_, bytes)}, [&result, data = data_] {
      result = *static_cast<const char*>(sim::host_address(data));
    }));
  }

private:
  void* data_;
  int device_;
  cudaStream_t home_;
};

void overwrite_free_memory(cudaStream_t stream, int device = 0) {
  std::vector<std::unique_ptr<Tensor>> tensors;
  for (int i = 0; i < 8; ++i) {
    tensors.emplace_back(std::make_unique<Tensor>(stream, device))->fill(-1, stream);
  }
}

template <std::invocable Body>
std::unique_ptr<Graph> capture(cudaStream_t stream, Body body) {
  torch_begin_capture(0, {}, {});
  auto graph = std::make_unique<Graph>(stream, body);
  torch_end_capture(0, {});
  return graph;
}

/// Two devices. Every test must leave nothing that empty_cache cannot give back.
struct Torch {
  Torch() { sim::set_device_count(2); }
  ~Torch() {
    CHECK(eventually([] {
      torch_empty_cache();
      return reserved(0) + reserved(1) == 0;
    }));
  }

  const RawStream main;
  const RawStream side;
  int result = 0;
};

TEST_CASE_METHOD(Torch, "a dropped tensor outlasts a recorded stream's work, and stalls nobody") {
  Tensor x(nullptr);
  x.fill(7, nullptr);
  REQUIRE_CUDA(cudaStreamSynchronize(nullptr));
  Hold hold(side.get());
  x.read(result, side.get());
  x.record(side.get());
  x.drop();
  overwrite_free_memory(nullptr);
  REQUIRE_CUDA(cudaStreamSynchronize(nullptr));
  hold.release();
  REQUIRE_CUDA(cudaStreamSynchronize(side.get()));
  CHECK(result == 7);
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE_METHOD(Torch, "a default stream is waited for whichever device is current in the hooks") {
  const int reader = GENERATE(0, 1);
  const Tensor in_use(nullptr, reader);
  const Stream home = Stream::create({.device = 1, .non_blocking = true});
  Tensor x(home, 1);
  REQUIRE_CUDA(cudaSetDevice(1));
  x.fill(7, home);
  home.synchronize();

  REQUIRE_CUDA(cudaSetDevice(reader));
  Hold hold(nullptr);
  x.read(result, nullptr);  // from device 0, this takes peer access
  REQUIRE_CUDA(cudaSetDevice(1 - reader));
  x.record(nullptr);
  x.drop();

  REQUIRE_CUDA(cudaSetDevice(1));
  overwrite_free_memory(home, 1);
  home.synchronize();
  CHECK_FALSE(hold.timed_out());
  hold.release();
  REQUIRE_CUDA(cudaSetDevice(reader));
  REQUIRE_CUDA(cudaDeviceSynchronize());
  REQUIRE_CUDA(cudaSetDevice(0));
  CHECK(result == 7);
}

TEST_CASE_METHOD(Torch, "one empty_cache gives back memory that queued work was using") {
  overwrite_free_memory(main.get());
  CHECK(reserved(0) >= 8 * bytes);
  torch_empty_cache();
  CHECK(reserved(0) == 0);
  CHECK(installed_pool(0).stats().peak_reserved_bytes >= 8 * bytes);
}

TEST_CASE_METHOD(Torch, "the temporaries of a graph reuse memory") {
  const std::size_t before = reserved(0);
  int seen = 0;
  const auto graph = capture(main.get(), [&] {
    for (int i = 1; i <= 100; ++i) {
      const Tensor temporary(main.get());
      temporary.fill(i, main.get());
      temporary.read(seen, main.get());
    }
  });
  CHECK(reserved(0) <= before + bytes);
  graph->launch(main.get());
  REQUIRE_CUDA(cudaStreamSynchronize(main.get()));
  CHECK(seen == 100);
}

TEST_CASE_METHOD(Torch, "a tensor that a graph reads can be dropped during the capture") {
  Tensor x(nullptr);
  x.fill(7, nullptr);
  REQUIRE_CUDA(cudaDeviceSynchronize());
  const auto graph = capture(main.get(), [&] {
    x.read(result, main.get());
    x.drop();
    torch_empty_cache();
    overwrite_free_memory(main.get());
  });
  for (int replay = 0; replay < 2; ++replay) {
    overwrite_free_memory(nullptr);
    graph->launch(nullptr);
    REQUIRE_CUDA(cudaDeviceSynchronize());
    CHECK(std::exchange(result, 0) == 7);
  }
}

TEST_CASE_METHOD(Torch, "a tensor can be recorded on a side stream inside a capture") {
  sim::set_race_detection(true);
  const auto graph = capture(main.get(), [&] {
    Tensor x(main.get());
    x.fill(7, main.get());
    Stream(side).wait(main);
    x.read(result, side.get());
    x.record(side.get());
    x.drop();
    overwrite_free_memory(main.get());
    Stream(main).wait(side);
  });
  torch_empty_cache();
  graph->launch(nullptr);
  REQUIRE_CUDA(cudaDeviceSynchronize());
  sim::set_race_detection(false);
  CHECK(result == 7);
}

TEST_CASE_METHOD(Torch, "a recorded stream in a capture that PyTorch did not begin is left alone") {
  Tensor x(nullptr);
  Tensor unrelated(main.get());
  const Hold hold(main.get());
  x.record(side.get());
  unrelated.record(nullptr);
  CHECK_NOTHROW(Graph(side.get(), [&] {
    x.drop();
    unrelated.drop();
  }));
}

TEST_CASE_METHOD(Torch, "a graph's output outlasts its readers when it is dropped with the graph") {
  std::optional<Tensor> output;
  auto graph = capture(main.get(), [&] { output.emplace(main.get()).fill(7, main.get()); });
  graph->launch(side.get());
  REQUIRE_CUDA(cudaDeviceSynchronize());
  Hold hold(side.get());
  output->read(result, side.get());
  graph.reset();
  output.reset();
  drain();
  overwrite_free_memory(main.get());
  REQUIRE_CUDA(cudaStreamSynchronize(main.get()));
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    hold.release();
  });
  torch_empty_cache();
  CHECK(result == 7);
}

TEST_CASE_METHOD(Torch, "after a capture that failed, parked memory serves a full device") {
  sim::set_memory_limit(0, 64 * mib);
  void* const parked = torch_allocate(40 * mib, 0, nullptr);
  torch_begin_capture(0, {}, {});
  torch_free(parked, 40 * mib, 0, nullptr);

  void* const second = torch_allocate(40 * mib, 0, nullptr);
  CHECK_THROWS_AS(torch_allocate(40 * mib, 0, nullptr), OutOfMemory);
  torch_free(second, 40 * mib, 0, nullptr);
  sim::set_memory_limit(0, sim::default_memory_limit);
}

}  // namespace
}  // namespace gpubuf::test
