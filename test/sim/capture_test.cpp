#include <catch2/generators/catch_generators.hpp>

#include "simulator_fixture.hpp"

using namespace simulator_test;

namespace {

constexpr auto global = cudaStreamCaptureModeGlobal;
constexpr auto local = cudaStreamCaptureModeThreadLocal;
constexpr auto relaxed = cudaStreamCaptureModeRelaxed;

cudaError_t end_and_discard(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  const cudaError_t result = cudaStreamEndCapture(stream, &graph);
  if (graph != nullptr) cudaGraphDestroy(graph);
  return result;
}

struct Replay {
  explicit Replay(cudaStream_t capturing) {
    REQUIRE_CUDA(cudaStreamEndCapture(capturing, &graph));
    REQUIRE_CUDA(cudaGraphInstantiate(&executable, graph));
  }
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay() {
    cudaGraphExecDestroy(executable);
    cudaGraphDestroy(graph);
  }

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
};

}  // namespace

TEST_CASE_METHOD(Simulator, "a graph replays its branches on the bytes of the day", "[sim]") {
  sim::set_race_detection(true);
  int* const in = pinned_int(1);
  int* const out = pinned_int(0);
  REQUIRE_CUDA(cudaStreamBeginCapture(a, global));
  auto* const scratch = pool_memory(4, a);
  REQUIRE_CUDA(copy(scratch, in, 4, a));
  order(a, b);
  REQUIRE_CUDA(sim::launch(b, "double", {sim::writes(scratch, 4)},
                           [=] { *static_cast<int*>(sim::host_address(scratch)) *= 2; }));
  order(b, a);
  REQUIRE_CUDA(copy(out, scratch, 4, a));
  REQUIRE_CUDA(cudaFreeAsync(scratch, a));
  const Replay replay(a);
  std::size_t nodes = 0;
  REQUIRE_CUDA(cudaGraphGetNodes(replay.graph, nullptr, &nodes));
  CHECK(nodes == 5);
  CHECK(*out == 0);
  for (const int value : {3, 4}) {
    *in = value;
    REQUIRE_CUDA(cudaGraphLaunch(replay.executable, b));
    REQUIRE_CUDA(cudaStreamSynchronize(b));
    CHECK(*out == 2 * value);
  }
}

TEST_CASE_METHOD(Simulator, "a free that misses a graph's branch is caught at launch", "[sim]") {
  REQUIRE_CUDA(cudaStreamBeginCapture(a, global));
  auto* const scratch = pool_memory(4, a);
  order(a, b);
  REQUIRE_CUDA(cudaMemsetAsync(scratch, 0, 4, b));
  REQUIRE_CUDA(cudaFreeAsync(scratch, a));
  order(b, a);
  const Replay replay(a);
  REQUIRE_CUDA(cudaGraphLaunch(replay.executable, a));
  CHECK(violations() == Kinds{Kind::unordered_access});
}

TEST_CASE_METHOD(Simulator, "launching a graph after its memory is freed is caught", "[sim]") {
  auto* const memory = device_memory(4);
  int* const pinned = pinned_int(0);
  REQUIRE_CUDA(cudaStreamBeginCapture(a, global));
  REQUIRE_CUDA(copy(memory, pinned, 4, a));
  const Replay replay(a);
  REQUIRE_CUDA(GENERATE(true, false) ? cudaFree(memory) : cudaFreeHost(pinned));
  REQUIRE_CUDA(cudaGraphLaunch(replay.executable, a));
  CHECK(violations() == Kinds{Kind::use_after_free});
}

TEST_CASE_METHOD(Simulator, "a graph's allocation must be freed before the next launch", "[sim]") {
  REQUIRE_CUDA(cudaStreamBeginCapture(a, global));
  auto* const result = pool_memory(4, a);
  REQUIRE_CUDA(cudaMemsetAsync(result, 8, 4, a));
  const Replay replay(a);
  REQUIRE_CUDA(cudaGraphLaunch(replay.executable, a));
  CHECK(read_byte(result, a) == 8);
  CHECK(cudaGraphLaunch(replay.executable, a) == cudaErrorInvalidValue);
  REQUIRE_CUDA(cudaFreeAsync(result, a));
  REQUIRE_CUDA(cudaGraphLaunch(replay.executable, a));
  REQUIRE_CUDA(cudaFreeAsync(result, a));
}

TEST_CASE_METHOD(Simulator, "the modes decide whether an unsafe call spoils a capture", "[sim]") {
  const auto capture_mode = GENERATE(global, local, relaxed);
  const auto thread_mode = GENERATE(global, local, relaxed);
  const bool same_thread = GENERATE(true, false);
  cudaError_t result = cudaSuccess;
  const auto unsafe_call = [&] {
    cudaSetDevice(device);
    auto mode = thread_mode;
    cudaThreadExchangeStreamCaptureMode(&mode);
    result = cudaEventQuery(event);
    cudaThreadExchangeStreamCaptureMode(&mode);
  };
  REQUIRE_CUDA(cudaStreamBeginCapture(a, capture_mode));
  same_thread ? unsafe_call() : std::thread(unsafe_call).join();
  const bool spoils = same_thread ? capture_mode != relaxed && thread_mode != relaxed
                                  : capture_mode == global && thread_mode == global;
  CHECK(result == (spoils ? cudaErrorStreamCaptureUnsupported : cudaSuccess));
  CHECK(end_and_discard(a) == (spoils ? cudaErrorStreamCaptureInvalidated : cudaSuccess));
  CHECK(violations() == Kinds(spoils, Kind::spoiled_capture));
}

TEST_CASE_METHOD(Simulator, "a true conflict spoils even a relaxed capture", "[sim]") {
  REQUIRE_CUDA(cudaEventRecord(event, b));
  REQUIRE_CUDA(cudaStreamBeginCapture(a, relaxed));
  unsigned long long id = 0;
  SECTION("its id") { CHECK(cudaStreamGetId(a, &id) == cudaErrorStreamCaptureUnsupported); }
  SECTION("its end") { CHECK(cudaStreamSynchronize(a) == cudaErrorStreamCaptureUnsupported); }
  SECTION("its device") { CHECK(cudaDeviceSynchronize() == cudaErrorStreamCaptureUnsupported); }
  SECTION("an outside event") {
    CHECK(cudaStreamWaitEvent(a, event) == cudaErrorStreamCaptureIsolation);
  }
  SECTION("a captured event") {
    REQUIRE_CUDA(cudaEventRecord(event, a));
    CHECK(cudaEventQuery(event) == cudaErrorCapturedEvent);
  }
  CHECK(violations() == Kinds{Kind::spoiled_capture});
  CHECK(sim::launch(a, "late", {}, {}) == cudaErrorStreamCaptureInvalidated);
  CHECK(end_and_discard(a) == cudaErrorStreamCaptureInvalidated);
}

TEST_CASE_METHOD(Simulator, "a capture refuses to free older memory and stays whole", "[sim]") {
  auto* const older = pool_memory(4, a);
  REQUIRE_CUDA(cudaStreamBeginCapture(a, global));
  CHECK(cudaFreeAsync(older, a) == cudaErrorInvalidValue);
  CHECK(end_and_discard(a) == cudaSuccess);
  REQUIRE_CUDA(cudaFreeAsync(older, a));
}

TEST_CASE_METHOD(Simulator, "a forked stream must rejoin its capture", "[sim]") {
  REQUIRE_CUDA(cudaStreamBeginCapture(a, global));
  order(a, b);
  REQUIRE_CUDA(sim::launch(b, "stray", {}, {}));
  CHECK(end_and_discard(a) == cudaErrorStreamCaptureUnjoined);
  CHECK(violations() == Kinds{Kind::spoiled_capture});
}

TEST_CASE_METHOD(Simulator, "the legacy stream is barred while a blocking one captures", "[sim]") {
  REQUIRE_CUDA(cudaStreamBeginCapture(cudaStreamPerThread, relaxed));
  cudaStreamCaptureStatus status{};
  CHECK(cudaStreamIsCapturing(cudaStreamLegacy, &status) == cudaErrorStreamCaptureImplicit);
  CHECK(violations().empty());
  CHECK(cudaEventRecord(event, cudaStreamLegacy) == cudaErrorStreamCaptureImplicit);
  CHECK(end_and_discard(cudaStreamPerThread) == cudaErrorStreamCaptureInvalidated);
  CHECK(violations() == Kinds{Kind::spoiled_capture});
}

TEST_CASE_METHOD(Simulator, "an external wait binds to the event at each launch", "[sim]") {
  REQUIRE_CUDA(cudaStreamBeginCapture(a, global));
  REQUIRE_CUDA(cudaStreamWaitEvent(a, event, cudaEventWaitExternal));
  const Replay replay(a);
  bool ran = false;
  REQUIRE_CUDA(sim::launch(b, "outside", {}, [&] { ran = true; }));
  REQUIRE_CUDA(cudaEventRecord(event, b));
  REQUIRE_CUDA(cudaGraphLaunch(replay.executable, a));
  REQUIRE_CUDA(cudaStreamSynchronize(a));
  CHECK(ran);
}

TEST_CASE_METHOD(Simulator, "a user object outlives graph, clone and launch", "[sim]") {
  static std::atomic<bool> destroyed;
  destroyed = false;
  const auto survives = [] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return !destroyed;
  };
  REQUIRE_CUDA(cudaStreamBeginCapture(a, global));
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  REQUIRE_CUDA(cudaStreamGetCaptureInfo(a, &status, nullptr, &graph));
  cudaUserObject_t object = nullptr;
  const auto destroy = [](void*) { destroyed = true; };
  REQUIRE_CUDA(cudaUserObjectCreate(&object, nullptr, destroy, 1, cudaUserObjectNoDestructorSync));
  REQUIRE_CUDA(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  REQUIRE_CUDA(cudaStreamEndCapture(a, &graph));
  cudaGraph_t clone = nullptr;
  REQUIRE_CUDA(cudaGraphClone(&clone, graph));
  REQUIRE_CUDA(cudaGraphDestroy(graph));
  CHECK(survives());
  cudaGraphExec_t executable = nullptr;
  REQUIRE_CUDA(cudaGraphInstantiate(&executable, clone));
  REQUIRE_CUDA(cudaGraphDestroy(clone));
  CHECK(survives());
  Hold hold(a);
  REQUIRE_CUDA(cudaGraphLaunch(executable, a));
  REQUIRE_CUDA(cudaGraphExecDestroy(executable));
  CHECK(survives());
  hold.release();
  CHECK(eventually([] { return destroyed.load(); }));
}
