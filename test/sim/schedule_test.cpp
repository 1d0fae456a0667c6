#include <set>
#include <string>

#include "simulator_fixture.hpp"

// What cudaMemsetAsync becomes under CUDA_API_PER_THREAD_DEFAULT_STREAM.
extern "C" cudaError_t cudaMemsetAsync_ptsz(void*, int, std::size_t, cudaStream_t);

using namespace simulator_test;

namespace {

void log_on(cudaStream_t stream, std::string& log, char letter) {
  sim::launch(stream, "log", {}, [&log, letter] { log += letter; });
}

}  // namespace

TEST_CASE_METHOD(Simulator, "work runs only when something needs it", "[sim]") {
  std::string log;
  log_on(a, log, '1');
  order(a, b);
  log_on(a, log, '3');
  log_on(b, log, '2');
  CHECK(log.empty());
  REQUIRE_CUDA(cudaStreamSynchronize(b));
  CHECK(log == "12");
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(log == "123");
}

TEST_CASE_METHOD(Simulator, "a seed picks one valid order, and always the same", "[sim]") {
  const auto run = [&](std::uint64_t seed) {
    sim::set_seed(seed);
    std::string log;
    for (const char letter : {'a', 'b', 'c'}) log_on(a, log, letter);
    for (const char letter : {'x', 'y', 'z'}) log_on(b, log, letter);
    REQUIRE_CUDA(cudaDeviceSynchronize());
    return log;
  };
  std::set<std::string> orders;
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    const std::string log = run(seed);
    REQUIRE(log == run(seed));
    REQUIRE((log.find('a') < log.find('b') && log.find('b') < log.find('c')));
    orders.insert(log);
  }
  CHECK(orders.size() > 4);
}

TEST_CASE_METHOD(Simulator, "an event is complete at once only on an idle stream", "[sim]") {
  REQUIRE_CUDA(cudaEventRecord(event, a));
  CHECK(cudaEventQuery(event) == cudaSuccess);
  REQUIRE_CUDA(cudaMemsetAsync(device_memory(16), 0, 16, a));
  REQUIRE_CUDA(cudaEventRecord(event, a));
  CHECK(cudaEventQuery(event) == cudaErrorNotReady);
  CHECK(cudaPeekAtLastError() == cudaSuccess);
  CHECK(cudaEventQuery(event) == cudaSuccess);
}

TEST_CASE_METHOD(Simulator, "a held stream blocks only what depends on it", "[sim]") {
  Hold hold(a);
  CHECK(cudaStreamQuery(a) == cudaErrorNotReady);
  bool ran = false;
  REQUIRE_CUDA(cudaLaunchHostFunc(
      b, [](void* flag) { *static_cast<bool*>(flag) = true; }, &ran));
  REQUIRE_CUDA(cudaStreamSynchronize(b));
  CHECK(ran);
  order(a, b);
  for (int poll = 0; poll < 100; ++poll) REQUIRE(cudaStreamQuery(b) == cudaErrorNotReady);
  hold.release();
  CHECK(eventually([&] { return cudaStreamQuery(b) == cudaSuccess; }));
}

TEST_CASE_METHOD(Simulator, "a host function runs even if nobody asks", "[sim]") {
  const Hold hold(a);
  CHECK(eventually([&] { return hold.entered(); }));
}

TEST_CASE_METHOD(Simulator, "a call from a host function or a kernel is a violation", "[sim]") {
  REQUIRE_CUDA(cudaLaunchHostFunc(
      a, [](void*) { cudaFree(nullptr); }, nullptr));
  REQUIRE_CUDA(sim::launch(a, "caller", {}, [] { cudaFree(nullptr); }));
  REQUIRE_CUDA(cudaStreamSynchronize(a));
  CHECK(violations() == Kinds{Kind::call_in_host_function, Kind::call_in_host_function});
}

TEST_CASE_METHOD(Simulator, "the legacy stream orders against blocking streams alone", "[sim]") {
  std::string log;
  cudaStream_t blocking = nullptr;
  REQUIRE_CUDA(cudaStreamCreate(&blocking));
  log_on(a, log, 'n');
  log_on(blocking, log, '1');
  REQUIRE_CUDA(cudaStreamDestroy(blocking));
  log_on(nullptr, log, '2');
  std::thread([&] {
    cudaSetDevice(device);
    log_on(cudaStreamPerThread, log, '3');
  }).join();
  log_on(cudaStreamLegacy, log, '4');
  log_on(cudaStreamPerThread, log, '5');
  REQUIRE_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
  CHECK(log == "12345");
  REQUIRE_CUDA(cudaStreamSynchronize(a));
}

TEST_CASE_METHOD(Simulator, "stream 0 of a per-thread build is the thread's own", "[sim]") {
  auto* const memory = device_memory(16);
  std::thread([&] {
    cudaSetDevice(device);
    cudaMemsetAsync_ptsz(memory, 1, 16, nullptr);
  }).join();
  REQUIRE_CUDA(cudaFreeAsync(memory, cudaStreamPerThread));
  CHECK(violations() == Kinds{Kind::unordered_access});
}

TEST_CASE_METHOD(Simulator, "order holds along a chain of 10000 short-lived streams", "[sim]") {
  auto* const memory = pool_memory(16, a);
  cudaEventRecord(event, a);
  int count = 0;
  for (int i = 0; i < 10'000; ++i) {
    cudaStream_t stream = nullptr;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaStreamWaitEvent(stream, event);
    sim::launch(stream, "link", {sim::writes(memory, 16)}, [&count, i] { count += count == i; });
    cudaEventRecord(event, stream);
    cudaStreamDestroy(stream);
    if (i % 2500 == 0) cudaEventSynchronize(event);
  }
  REQUIRE_CUDA(cudaStreamWaitEvent(a, event));
  REQUIRE_CUDA(cudaFreeAsync(memory, a));
  REQUIRE_CUDA(cudaStreamSynchronize(a));
  CHECK(count == 10'000);
  CHECK(sim::usage(device).live_streams == 2);
}

TEST_CASE_METHOD(Simulator, "threads that share the simulator get their own results", "[sim]") {
  std::atomic<int> correct = 0;
  const auto work = [&] {
    cudaSetDevice(device);
    const cudaStream_t stream = cudaStreamPerThread;
    for (int round = 0; round < 100; ++round) {
      void* memory = nullptr;
      int back = -1;
      cudaMallocAsync(&memory, sizeof(int), stream);
      copy(memory, &round, sizeof(int), stream);
      copy(&back, memory, sizeof(int), stream);
      cudaLaunchHostFunc(
          stream, [](void* value) { ++*static_cast<int*>(value); }, &back);
      cudaFreeAsync(memory, stream);
      cudaStreamSynchronize(stream);
      correct += back == round + 1;
    }
  };
  sim::set_seed(3);
  { const std::jthread threads[]{std::jthread(work), std::jthread(work), std::jthread(work)}; }
  CHECK(correct == 300);
}
