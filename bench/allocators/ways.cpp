#include "allocators/ways.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "harness/measure.hpp"
#include "support/cuda.hpp"

namespace bench {
namespace {

using Apply = std::function<void(const Operation&)>;

void play_on_threads(const Trace& trace, const Apply& apply) {
  const std::size_t count = trace.operations.size();
  std::vector<std::vector<std::size_t>> turns(trace.streams);
  std::vector<std::uint32_t> homes(trace.slots);
  for (std::size_t i = 0; i < count; ++i) {
    const Operation& operation = trace.operations[i];
    if (operation.bytes != 0) homes[operation.slot] = operation.stream;
    turns[homes[operation.slot]].push_back(i);
  }
  std::atomic<std::size_t> next = 0;  // past the end after a failure
  const auto play = [&](const std::vector<std::size_t>& own) {
    for (const std::size_t turn : own) {
      for (std::size_t seen = next; seen != turn; seen = next) {
        if (seen > count) return;
        next.wait(seen);
      }
      try {
        apply(trace.operations[turn]);
      } catch (...) {
        next = SIZE_MAX, next.notify_all();
        throw;
      }
      ++next, next.notify_all();
    }
  };
  std::vector<std::future<void>> threads;
  threads.reserve(turns.size());
  for (const auto& own : turns) threads.push_back(std::async(std::launch::async, play, own));
  for (auto& thread : threads) thread.get();
}

}  // namespace

Replayed replay(const Trace& trace, const Way& way, Pool& pool,
                const std::function<void(cudaStream_t)>& kernel) {
  std::vector<gpubuf::Stream> streams(trace.streams);
  for (auto& stream : streams) stream = gpubuf::Stream::create({.non_blocking = true});
  if (way.first_is_legacy) streams[0] = gpubuf::Stream::legacy();
  std::vector<std::unique_ptr<Block>> blocks(trace.slots);
  const Apply apply = [&](const Operation& operation) {
    if (operation.bytes == 0) return blocks[operation.slot].reset();
    blocks[operation.slot] = pool.allocate(operation.bytes, streams[operation.stream]);
    if (way.queues_work) kernel(streams[operation.stream]);
  };
  Timing timing;
  for (int pass = 0; pass < 3; ++pass) {
    timing = timed([&] {
      way.has_threads ? play_on_threads(trace, apply)
                      : void(std::ranges::for_each(trace.operations, apply));
      synchronize_device();
    });
  }
  return {timing.wall,
          static_cast<double>(pool.reserved().peak) / static_cast<double>(trace.peak_bytes)};
}

}  // namespace bench
