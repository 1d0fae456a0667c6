// A stream's wait for, and write of, a word in host memory.
#include <future>

#include "simulator_fixture.hpp"

using namespace simulator_test;

namespace {

class Word {
public:
  explicit Word(unsigned value) : word_(reinterpret_cast<unsigned*>(Simulator::pinned_int(0))) {
    store(value);
  }

  void store(unsigned value) const { std::atomic_ref(*word_).store(value); }
  bool is(unsigned value) const { return std::atomic_ref(*word_).load() == value; }

  CUresult wait(cudaStream_t stream, unsigned value,
                unsigned test = CU_STREAM_WAIT_VALUE_GEQ) const {
    return DRIVER(cuStreamWaitValue32)(stream, reinterpret_cast<CUdeviceptr>(word_), value, test);
  }
  CUresult write(cudaStream_t stream, unsigned value) const {
    return DRIVER(cuStreamWriteValue32)(stream, reinterpret_cast<CUdeviceptr>(word_), value, 0);
  }

private:
  unsigned* word_;
};

bool stays_busy(cudaStream_t stream) {
  for (int i = 0; i < 3; ++i) {
    if (cudaStreamQuery(stream) != cudaErrorNotReady) return false;
  }
  return true;
}

}  // namespace

TEST_CASE_METHOD(Simulator, "a stream and a host thread take turns with no CUDA call", "[sim]") {
  const Word filled(0);
  const Word drained(0);
  int* const slot = pinned_int(0);
  auto* const values = reinterpret_cast<int*>(device_memory(100 * sizeof(int)));
  for (unsigned turn = 1; turn <= 100; ++turn) {
    REQUIRE_CUDA(filled.wait(a, turn));
    REQUIRE_CUDA(copy(values + turn - 1, slot, sizeof(int), a));
    REQUIRE_CUDA(drained.write(a, turn));
  }
  std::vector<int> sent;
  for (unsigned turn = 1; turn <= 100; ++turn) {
    *slot = sent.emplace_back(static_cast<int>(turn * turn));
    filled.store(turn);
    REQUIRE(eventually([&] { return drained.is(turn); }));
  }
  // The host has seen the last write, so another stream needs no event.
  std::vector<int> arrived(100);
  REQUIRE_CUDA(copy(arrived.data(), values, 100 * sizeof(int), b));
  REQUIRE_CUDA(cudaFreeAsync(values, b));
  CHECK(arrived == sent);
}

TEST_CASE_METHOD(Simulator, "a wait on a value stops only its stream, until the test passes",
                 "[sim]") {
  const Word word(0xffff'fff0);
  REQUIRE_CUDA(word.wait(a, 2));
  REQUIRE_CUDA(word.wait(a, 7, CU_STREAM_WAIT_VALUE_EQ));
  CHECK(stays_busy(a));
  CHECK(read_byte(device_memory(1), b) == 0xcd);
  word.store(8);
  CHECK(stays_busy(a));
  auto waiter = std::async(std::launch::async, [&] { return cudaStreamSynchronize(a); });
  CHECK(waiter.wait_for(std::chrono::milliseconds(5)) == std::future_status::timeout);
  word.store(7);
  REQUIRE_CUDA(waiter.get());
}

TEST_CASE_METHOD(Simulator, "a full queue behind a wait on a value blocks the caller", "[sim]") {
  const Word gate(0);
  const Word count(0);
  REQUIRE_CUDA(gate.wait(a, 1));
  std::atomic<unsigned> queued{0};
  std::jthread caller([&] {
    cudaSetDevice(device);
    while (queued < 3000 && count.write(a, queued + 1) == CUDA_SUCCESS) ++queued;
  });
  CHECK(eventually([&] { return queued == 1023; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  CHECK(queued == 1023);
  gate.store(1);
  CHECK(eventually([&] { return count.is(3000); }));
}

TEST_CASE_METHOD(Simulator, "a fault ends a wait on a value, and drops the write behind it",
                 "[sim]") {
  const Word word(0);
  REQUIRE_CUDA(word.wait(a, 1));
  REQUIRE_CUDA(word.write(a, 9));
  auto waiter = std::async(std::launch::async, [&] { return cudaStreamSynchronize(a); });
  sim::poison_context(device);
  CHECK(waiter.get() == cudaErrorIllegalAddress);
  CHECK(word.is(0));
}

TEST_CASE_METHOD(Simulator, "a stream cannot wait on pageable memory", "[sim]") {
  unsigned word = 0;
  CHECK(DRIVER(cuStreamWaitValue32)(a, reinterpret_cast<CUdeviceptr>(&word), 0, 0) ==
        CUDA_ERROR_INVALID_VALUE);
}
