// What the tests of the lifetime promise share.
#pragma once

#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <gpubuf/gpubuf.hpp>

#include "support/hold.hpp"
#include "support/policies.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test::lifetime {

inline constexpr std::size_t count = 4096;
inline constexpr int original = 0x11111111;
inline constexpr int marker = 0x22222222;

/// Drains first: an earlier case's pool, torn down in the background, would wait for the hold.
struct Hold : test::Hold {
  explicit Hold(cudaStream_t stream) : test::Hold((drain(), stream)) {}
};

template <AllocationPolicy Policy>
using Owner = DeviceBuffer<int, Owning, Policy>;

/// Under Pooled a new pool, by default: the next allocation then gets the block last freed.
template <AllocationPolicy Policy>
Policy make_policy(const DevicePool& pool = DevicePool()) {
  if constexpr (std::same_as<Policy, Pooled>) {
    return pool;
  } else {
    return Policy();
  }
}

template <AllocationPolicy Policy>
Owner<Policy> filled(int value, const Stream& stream, const Policy& policy) {
  Owner<Policy> buffer(count, stream, policy);
  fill_async(buffer, value, stream);
  return buffer;
}

template <detail::HostRange Range>
bool all_are(const Range& range, int value) {
  const int* const data = std::ranges::data(range);
  return std::ranges::size(range) != 0 &&
         std::all_of(data, data + std::ranges::size(range), [=](int x) { return x == value; });
}

/// Lets the stream go on a little later, for a call that may wait for it.
[[nodiscard]] inline std::jthread release_soon(Hold& hold) {
  return std::jthread([&hold] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    hold.release();
  });
}

/// Runs `free` while the hold lasts. cudaFree would wait for it, so under Malloc it is released
/// from another thread.
template <AllocationPolicy Policy>
void free_under(Hold& hold, std::invocable auto free) {
  std::future<void> releaser;
  if constexpr (std::same_as<Policy, Malloc>) {
    releaser = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      hold.release();
    });
  }
  free();
}

/// Gives the work on a stream that nothing should hold the time to run, and so to do its damage.
inline void let_run(const Stream& stream) {
  const Event event = stream.record();
  for (int i = 0; i < 20 && !event.ready(); ++i) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

template <std::invocable Job>
auto on_new_thread(Job job) {
  return std::async(std::launch::async, std::move(job)).get();
}

/// Polls, since CUDA says in its own time that a graph is gone.
[[nodiscard]] inline bool after_drain(std::predicate auto condition) {
  return eventually([&] {
    drain();
    return condition();
  });
}

/// An owner of device memory from another library, which counts its release in `releases`.
inline SharedBuffer<int> counted_foreign(const Stream& stream,
                                         const std::shared_ptr<std::atomic<int>>& releases) {
  const Stream unrelated = Stream::create({.device = stream.device()});
  void* data = nullptr;
  check_cuda(cudaMallocAsync(&data, count * sizeof(int), stream));
  const auto release = [=](void* memory) {
    cudaFreeAsync(memory, unrelated);
    ++*releases;
  };
  return foreign<int>(std::shared_ptr<void>(data, release), data, count, stream);
}

}  // namespace gpubuf::test::lifetime
