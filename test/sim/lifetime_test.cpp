#include <array>

#include "simulator_fixture.hpp"

using namespace simulator_test;

TEST_CASE_METHOD(Simulator, "the simulator catches a planted unordered free", "[sim]") {
  auto* const memory = pool_memory(256, a);
  order(a, b);
  Hold hold(b);
  int* const result = pinned_int(0);
  REQUIRE_CUDA(copy(result, memory, sizeof(int), b));
  REQUIRE_CUDA(cudaFreeAsync(memory, a));
  CHECK(violations() == Kinds{Kind::unordered_access});
  CHECK(last_message.find("use by cudaMemcpyAsync") != std::string::npos);

  REQUIRE_CUDA(cudaStreamSynchronize(a));
  hold.release();
  REQUIRE_CUDA(cudaStreamSynchronize(b));
  CHECK(static_cast<unsigned>(*result) == 0xdddddddd);
}

TEST_CASE_METHOD(Simulator, "a free is accepted after any edge from the use", "[sim]") {
  auto* const memory = pool_memory(256, a);
  order(a, b);
  REQUIRE_CUDA(cudaMemsetAsync(memory, 1, 256, b));
  SECTION("an event") { order(b, a); }
  SECTION("a synchronize") { REQUIRE_CUDA(cudaStreamSynchronize(b)); }
  SECTION("a device synchronize") { REQUIRE_CUDA(cudaDeviceSynchronize()); }
  SECTION("a query") {
    REQUIRE(eventually([&] { return cudaStreamQuery(b) == cudaSuccess; }));
  }
  SECTION("a stream in between that is gone") {
    cudaStream_t between = nullptr;
    REQUIRE_CUDA(cudaStreamCreateWithFlags(&between, cudaStreamNonBlocking));
    order(b, between);
    order(between, a);
    REQUIRE_CUDA(cudaStreamDestroy(between));
  }
  REQUIRE_CUDA(cudaFreeAsync(memory, a));
  CHECK(violations().empty());
}

TEST_CASE_METHOD(Simulator, "work that merely happens to be over does not order a free", "[sim]") {
  auto* const memory = pool_memory(256, a);
  order(a, b);
  bool ran = false;
  REQUIRE_CUDA(sim::launch(b, "reader", {sim::reads(memory, 256)}, [&] { ran = true; }));
  REQUIRE(cudaStreamQuery(b) == cudaErrorNotReady);
  REQUIRE(ran);
  REQUIRE_CUDA(cudaFreeAsync(memory, a));
  CHECK(violations() == Kinds{Kind::unordered_access});
}

TEST_CASE_METHOD(Simulator, "a use must be ordered after a stream-ordered allocation", "[sim]") {
  auto* const memory = pool_memory(256, a);
  REQUIRE_CUDA(cudaMemsetAsync(memory, 1, 256, b));
  CHECK(violations() == Kinds{Kind::unordered_access});
  order(b, a);
  REQUIRE_CUDA(cudaFreeAsync(memory, a));
}

TEST_CASE_METHOD(Simulator, "cudaFree waits for work, but not on pool memory", "[sim]") {
  auto* const pooled = pool_memory(256, a);
  REQUIRE_CUDA(cudaMemsetAsync(pooled, 1, 256, a));
  REQUIRE_CUDA(cudaFree(pooled));
  CHECK(violations() == Kinds{Kind::unordered_access});

  auto* const plain = device_memory(256);
  bool ran = false;
  REQUIRE_CUDA(sim::launch(b, "unrelated", {}, [&] { ran = true; }));
  REQUIRE_CUDA(cudaMemsetAsync(plain, 1, 256, a));
  REQUIRE_CUDA(cudaFree(plain));
  CHECK(ran);
}

TEST_CASE_METHOD(Simulator, "a free that waits holds up the calls of other threads", "[sim]") {
  int* const pinned = pinned_int(0);
  Hold hold(a);
  std::atomic<bool> freed = false;
  const auto frees = sim::call_count("cudaFreeHost");
  std::jthread freeing([&] { freed = cudaSetDevice(device) == 0 && cudaFreeHost(pinned) == 0; });
  CHECK(eventually([&] { return sim::call_count("cudaFreeHost") > frees; }));
  std::atomic<bool> called = false;
  std::jthread calling(
      [&] { called = cudaSetDevice(device) == 0 && cudaStreamSynchronize(b) == 0; });
  cudaStreamCaptureStatus status{};
  CHECK(cudaStreamIsCapturing(b, &status) == cudaSuccess);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK_FALSE(freed);
  CHECK_FALSE(called);
  hold.release();
  freeing.join();
  calling.join();
  CHECK(freed);
  CHECK(called);
}

TEST_CASE_METHOD(Simulator, "stale and wild pointers are violations", "[sim]") {
  auto* const memory = device_memory(256);
  CHECK(cudaMemsetAsync(memory + 1, 0, 256, a) == cudaErrorInvalidValue);
  CHECK(cudaFree(memory + 16) == cudaErrorInvalidValue);
  REQUIRE_CUDA(cudaFree(memory));
  CHECK(cudaMemsetAsync(memory, 0, 256, a) == cudaErrorInvalidValue);
  CHECK(cudaFree(memory) == cudaErrorInvalidValue);
  int pageable = 0;
  CHECK(sim::launch(a, "reader", {sim::reads(&pageable, 4)}, {}) == cudaErrorInvalidValue);
  CHECK(violations() == Kinds{Kind::out_of_bounds, Kind::invalid_free, Kind::use_after_free,
                              Kind::invalid_free, Kind::out_of_bounds});
}

TEST_CASE_METHOD(Simulator, "dead handles are violations, until a stream's is reused", "[sim]") {
  unsigned long long old_id = 0;
  REQUIRE_CUDA(cudaStreamGetId(b, &old_id));
  REQUIRE_CUDA(cudaStreamDestroy(b));
  REQUIRE_CUDA(cudaEventDestroy(event));
  CHECK(cudaStreamQuery(b) == cudaErrorInvalidResourceHandle);
  CHECK(cudaEventQuery(event) == cudaErrorInvalidResourceHandle);
  CHECK(violations() == Kinds{Kind::dead_handle, Kind::dead_handle});

  cudaStream_t next = nullptr;
  unsigned long long id = 0;
  REQUIRE_CUDA(cudaStreamCreate(&next));
  REQUIRE_CUDA(cudaStreamGetId(next, &id));
  CHECK(next == b);
  CHECK(id != old_id);
}

TEST_CASE_METHOD(Simulator, "race detection reports unordered conflicts and no more", "[sim]") {
  sim::set_race_detection(true);
  auto* const memory = device_memory(1024);
  REQUIRE_CUDA(cudaMemsetAsync(memory, 1, 512, a));
  REQUIRE_CUDA(cudaMemsetAsync(memory + 512, 2, 512, b));
  CHECK(violations().empty());
  REQUIRE_CUDA(sim::launch(b, "early", {sim::reads(memory + 511, 2)}, {}));
  CHECK(violations() == Kinds{Kind::data_race});

  REQUIRE_CUDA(cudaDeviceSynchronize());
  REQUIRE_CUDA(sim::launch(a, "reader", {sim::reads(memory, 1024)}, {}));
  REQUIRE_CUDA(sim::launch(b, "reader", {sim::reads(memory, 1024)}, {}));
  CHECK(violations().empty());
  REQUIRE_CUDA(cudaMemsetAsync(memory, 3, 1, b));
  CHECK(violations() == Kinds{Kind::data_race});
  order(a, b);
  REQUIRE_CUDA(cudaMemsetAsync(memory, 3, 1024, b));
  CHECK(violations().empty());
}

TEST_CASE_METHOD(Simulator, "interleaved rows do not race", "[sim]") {
  sim::set_race_detection(true);
  auto* const memory = device_memory(1024);
  REQUIRE_CUDA(cudaMemset2DAsync(memory, 128, 1, 64, 8, a));
  REQUIRE_CUDA(cudaMemset2DAsync(memory + 64, 128, 2, 64, 8, b));
  CHECK(violations().empty());
}

// The model is the transitive closure of the waits, kept with none of the simulator's short cuts.
TEST_CASE_METHOD(Simulator, "random programs get the verdict of a plain model", "[sim]") {
  constexpr std::size_t width = 4;
  std::uint64_t state = 1;
  const auto pick = [&](std::size_t bound) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 33) % bound;
  };
  std::array<int, 2> verdicts{};
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    sim::set_seed(seed);
    std::array<cudaStream_t, width> streams{};
    for (auto& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    auto* const memory = device_memory(16);
    std::array<unsigned, width> follows{};  // a bit for each use
    unsigned uses = 0;
    unsigned known = 0;
    for (unsigned step = 0; step < 10; ++step) {
      const std::size_t one = pick(width);
      const std::size_t action = pick(8);
      if (action < 2) {
        cudaMemsetAsync(memory, 0, 16, streams[one]);
        uses |= follows[one] |= 1U << step;
      } else if (action < 6) {
        const std::size_t other = pick(width);
        order(streams[other], streams[one]);
        follows[one] |= follows[other];
      } else if (action == 6 ? cudaStreamSynchronize(streams[one]) == cudaSuccess
                             : cudaStreamQuery(streams[one]) == cudaSuccess) {
        known |= follows[one];
      }
    }
    cudaFreeAsync(memory, streams[0]);
    const bool ordered = (follows[0] | known) == uses;
    REQUIRE(violations().empty() == ordered);
    ++verdicts[ordered];
    for (const auto stream : streams) cudaStreamDestroy(stream);
    if (pick(4) == 0) cudaDeviceSynchronize();
  }
  CHECK(verdicts[0] > 200);
  CHECK(verdicts[1] > 200);
}
