// Getting pinned memory, from the system and from a warm pool.
#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include "groups/groups.hpp"
#include "harness/table.hpp"
#include "support/spin.hpp"

namespace bench {
namespace {

using Pinned = gpubuf::PinnedBuffer<std::byte>;

/// The host may not touch the memory before the stream has reached the allocation.
void* from_host_pool(std::size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  void* const data = malloc_async(bytes, pool, stream);
  synchronize(stream);
  return data;
}

/// Giving the memory back is not timed.
std::vector<Result> cold(std::size_t bytes) {
  const auto ours = [=](std::size_t) {
    const gpubuf::PinnedPool pool;
    Pinned buffer;
    const Timing timing = timed([&] { buffer = Pinned::uninitialized(bytes, pool); });
    buffer.reset();
    pool.trim();
    return timing;
  };
  const auto malloc_host = [=](std::size_t) {
    PinnedMemory memory;
    return timed([&] { memory = malloc_pinned(bytes); });
  };
  const auto host_pool = [=](std::size_t) {
    const RawStream stream = make_stream();
    const DriverPool pool = make_driver_pool(cudaMemLocationTypeHostNuma);
    void* data = nullptr;
    const Timing timing = timed([&] { data = from_host_pool(bytes, pool.get(), stream.get()); });
    check(cudaFreeAsync(data, stream.get()), "cudaFreeAsync");
    synchronize(stream.get());
    return timing;
  };
  return measure({{.name = "gpubuf", .sample = ours, .operations = 1},
                  {.name = "cudaMallocHost", .sample = malloc_host, .operations = 1},
                  {.name = "driver host pool", .sample = host_pool, .operations = 1}},
                 {.warm_up = 0, .budget_seconds = 0.3, .report_cpu = true});
}

std::vector<Result> warm(std::size_t bytes, unsigned threads) {
  Crew crew(threads);
  std::vector<RawStream> streams(threads);
  for (RawStream& stream : streams) stream = make_stream();
  DriverPool pool;
  const gpubuf::PinnedPool announced({.all_uses_announced = true});

  const auto contender = [&](const char* name, auto operation) {
    return Contender{name, [&crew, operation](std::size_t count) {
                       return crew.run([&](unsigned member) {
                         for (std::size_t i = 0; i < count; ++i) operation(member);
                       });
                     }};
  };
  std::vector<Contender> contenders{
      contender("gpubuf", [=](unsigned) { const auto buffer = Pinned::uninitialized(bytes); }),
      contender("gpubuf announced",
                [&](unsigned) { const auto buffer = Pinned::uninitialized(bytes, announced); }),
      contender("driver host pool", [&](unsigned member) {
        cudaStream_t stream = streams[member].get();
        check(cudaFreeAsync(from_host_pool(bytes, pool.get(), stream), stream), "cudaFreeAsync");
      })};
  // Until the pool has a whole batch for its quarantine, it is not warm.
  contenders.front().begin = [&] { contenders.front().sample(2048); };
  contenders.back().begin = [&] { pool = make_driver_pool(cudaMemLocationTypeHostNuma); };
  if (threads == 1) {
    contenders.push_back(
        contender("cudaMallocHost", [=](unsigned) { const auto memory = malloc_pinned(bytes); }));
  }
  auto results = measure(contenders, {.warm_up = 2, .sample_seconds = 3e-3});
  synchronize_device();
  return results;
}

/// Each batch is written on the host, uploaded with CUDA's own call, and worked on for 300 us.
template <std::integral Word>
std::vector<Result> loop() {
  constexpr std::size_t batches = 200;
  constexpr std::size_t bytes = 4 * mib;
  constexpr std::size_t words = bytes / sizeof(Word);
  const RawStream stream = make_stream();
  const DeviceMemory device = malloc_device(batches * bytes);
  const RawEvent copied = make_event();
  const gpubuf::PinnedPool pool;
  gpubuf::PinnedVector<Word> reused(words, pool);
  std::size_t first = 0;

  const auto upload = [&](const Word* host, std::size_t batch) {
    copy_on(stream.get(), device.get() + batch * bytes, host, bytes);
    check(cudaEventRecord(copied.get(), stream.get()), "cudaEventRecord");
    launch_spin(stream.get(), std::chrono::microseconds(300));
  };
  const auto verify = [&] {
    std::vector<Word> seen(words);
    for (std::size_t batch = 0; batch < batches; ++batch) {
      copy_and_wait(seen.data(), device.get() + batch * bytes, bytes, cudaMemcpyDeviceToHost);
      if (std::ranges::count(seen, static_cast<Word>(first + batch)) != words)
        throw std::runtime_error(fmt::format("batch {} arrived wrong", batch));
    }
  };
  const auto contender = [&](const char* name, std::function<void(Word, std::size_t)> step) {
    const auto sample = [&, step](std::size_t) {
      ++first;
      Timing timing = timed([&] {
        for (std::size_t i = 0; i < batches; ++i) step(static_cast<Word>(first + i), i);
        synchronize(stream.get());
      });
      verify();
      return Timing{timing.wall / batches};
    };
    return Contender{.name = name, .sample = sample, .operations = 1};
  };
  std::vector<Contender> contenders{
      contender("gpubuf",
                [&](Word value, std::size_t batch) {
                  upload(gpubuf::PinnedVector<Word>(words, value, pool).data(), batch);
                }),
      contender("one vector",
                [&](Word value, std::size_t batch) {
                  check(cudaEventSynchronize(copied.get()), "cudaEventSynchronize");
                  std::ranges::fill(reused, value);
                  upload(reused.data(), batch);
                }),
      contender("cudaMallocHost", [&](Word value, std::size_t batch) {
        const PinnedMemory memory = malloc_pinned(bytes);
        Word* const host = reinterpret_cast<Word*>(memory.get());
        std::fill_n(host, words, value);
        upload(host, batch);
      })};
  contenders[0].finish = [&](Result& result) {
    result.host_bytes = static_cast<double>(pool.stats().peak_reserved_bytes - bytes);
  };
  return measure(contenders, {.rounds = 3});
}

}  // namespace

void run_pinned(Report& report) {
  report.row("pinned/loop/bytes", 4 * mib, loop<unsigned char>);
  report.row("pinned/loop/words", 4 * mib, loop<unsigned>);
  report.row("pinned/cold/1GiB", gib, [] { return cold(gib); });
  for (const unsigned threads : {1u, 8u}) {
    for (const std::size_t bytes : {4 * kib, mib}) {
      const char* const mode = threads == 1 ? "1-thread" : "8-threads";
      report.row(fmt::format("pinned/warm/{}/{}", mode, size_name(bytes)), 0,
                 [&] { return warm(bytes, threads); });
    }
  }
}

}  // namespace bench
