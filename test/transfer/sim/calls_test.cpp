// Which path a transfer takes, as the runtime sees it.
#include <sched.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <filesystem>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/sim.hpp>

#include "support/data.hpp"
#include "support/runtime.hpp"
#include "support/sim/alone.hpp"
#include "support/staging.hpp"

namespace gpubuf::test {
namespace {

std::ptrdiff_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST_CASE("a small pageable copy goes straight to the runtime") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const auto values = pattern(1000);
  CHECK(same_bytes(to_host(to_device(values, stream), stream), values));
  CHECK(sim::usage(0).pinned_bytes == 0);
}

TEST_CASE("with no worker, a large pageable copy goes straight to the runtime") {
  RUN_ALONE();
  set_staging_options({.max_threads = 1});
  const Stream stream = Stream::create();
  const auto values = pattern(2 * mib);
  CHECK(same_bytes(to_host(to_device(values, stream), stream), values));
  CHECK(sim::usage(0).pinned_bytes == 0);
}

TEST_CASE("staging pins no more than it reports") {
  skip_without_workers();
  RUN_ALONE();
  set_staging_options({.max_bytes = 8 * mib});
  const Stream stream = Stream::create();
  const auto values = pattern(8 * mib);
  CHECK(same_bytes(to_host(to_device(values, stream), stream), values));
  CHECK(sim::usage(0).pinned_bytes > 0);
  CHECK(sim::usage(0).pinned_bytes == staging_stats().reserved_bytes);
}

TEST_CASE("with one core in the affinity mask, staging starts no worker") {
  RUN_ALONE();
  cpu_set_t one_core;
  CPU_ZERO(&one_core);
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one_core);
  REQUIRE(sched_setaffinity(0, sizeof(one_core), &one_core) == 0);
  set_staging_options({.max_threads = 8});
  const Stream stream = Stream::create();
  const auto values = pattern(4 * mib);
  DeviceBuffer<std::uint32_t> buffer(values.size(), stream);

  const auto threads = thread_count();
  copy_sync(values, buffer, stream);
  CHECK(same_bytes(to_host(buffer, stream), values));
  CHECK(thread_count() == threads);

  // Unlike a single copy, a batch goes through the ring even with no worker.
  constexpr std::size_t piece = 1024;
  const auto others = pattern(values.size(), 2);
  std::vector<std::uint32_t> back(others.size());
  CopyBatch up;
  CopyBatch down;
  for (std::size_t at = 0; at < others.size(); at += piece) {
    up.add(std::span(others).subspan(at, piece), buffer.subview(at, piece));
    down.add(buffer.subview(at, piece), std::span(back).subspan(at, piece));
  }
  up.submit(stream);
  down.submit(stream);
  CHECK(same_bytes(back, others));
  CHECK(staging_stats().reserved_bytes > 0);
  CHECK(thread_count() == threads);
}

TEST_CASE("a batch of many small pieces takes few copies and kernels, in any direction") {
  constexpr std::size_t count = 4096;
  constexpr std::size_t piece = 256;
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(count * piece);
  std::vector<std::byte> back(values.size());
  DeviceBuffer<std::byte> first(values.size(), stream);
  DeviceBuffer<std::byte> second(values.size(), stream);
  CopyBatch up;
  CopyBatch across;
  CopyBatch down;
  for (std::size_t at = 0; at < values.size(); at += piece) {
    const std::size_t mirrored = values.size() - piece - at;
    up.add(std::span(values).subspan(at, piece), first.subview(mirrored, piece));
    across.add(first.subview(mirrored, piece), second.subview(at, piece));
    down.add(second.subview(mirrored, piece), std::span(back).subspan(mirrored, piece));
  }

  const auto operations = [] {
    return sim::call_count("cudaMemcpyAsync") + sim::call_count("cudaLaunchKernel");
  };
  for (const CopyBatch* batch : {&up, &across, &down}) {
    const auto before = operations();
    batch->submit(stream);
    CHECK(operations() - before <= 32);
  }
  CHECK(same_bytes(back, values));
}

TEST_CASE("a batch asks the driver no more for a thousand pinned members than for ten") {
  const Stream stream = Stream::create();
  const std::size_t per_block = GENERATE(1U, 1000U);
  std::vector<PinnedBuffer<int>> blocks;
  DeviceBuffer<int> device(1000, stream);
  CopyBatch batch;
  const auto calls_for = [&](std::size_t members) {
    for (std::size_t i = batch.size(); i < members; ++i) {
      if (i % per_block == 0) blocks.push_back(PinnedBuffer<int>::zeroed(per_block));
      batch.add(std::span(blocks.back()).subspan(i % per_block, 1), device.subview(i, 1));
    }
    batch.submit(stream);
    stream.synchronize();
    const auto before = sim::this_thread_call_count();
    batch.submit(stream);
    stream.synchronize();
    return sim::this_thread_call_count() - before;
  };
  const auto few = calls_for(10);
  CHECK(calls_for(1000) <= few + 10);
}

TEST_CASE("narrow rows are packed, also through a ring that is smaller than they are") {
  const FreshStaging staging({.max_bytes = GENERATE(256 * kib, 128 * mib)});
  constexpr std::size_t rows = 8192;
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(rows * 128);
  std::vector<std::byte> back(values.size());
  DeviceBuffer<std::byte> device(rows * 160, stream);
  const auto before = sim::call_count("cudaMemcpy2DAsync");
  for (const std::size_t half : {0U, 64U}) {
    copy_2d_async(std::span(values).subspan(half), 128, device.subview(half), 160, 64, rows,
                  stream);
  }
  copy_2d_async(device, 160, back, 128, 128, rows, stream);
  CHECK(same_bytes(back, values));
  if (staging_options().max_bytes > mib) CHECK(sim::call_count("cudaMemcpy2DAsync") == before);
}

}  // namespace
}  // namespace gpubuf::test
