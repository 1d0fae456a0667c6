// Running a workload on an allocator, with the allocator's calls inlined into the loop.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "allocators/workload.hpp"
#include "harness/measure.hpp"
#include "support/cuda.hpp"

namespace bench {

/// A fresh allocator, its streams and its live blocks. Destroying it gives all memory back.
class Replay {
public:
  virtual ~Replay() = default;

  virtual void fill(unsigned thread) = 0;
  virtual void play(unsigned thread, std::size_t steps) = 0;
  [[nodiscard]] virtual std::optional<std::size_t> peak_reserved() = 0;
};

/// A Block starts empty, and freeing an empty one does nothing.
template <class A>
concept Allocator = requires(A& allocator, typename A::Block& block, std::size_t bytes) {
  allocator.allocate(block, bytes, A::new_stream());
  allocator.free(block);
  { allocator.peak_reserved() } -> std::convertible_to<std::optional<std::size_t>>;
};

template <Allocator A>
class ReplayOf final : public Replay {
public:
  /// With `anchored`, one more block stays alive on each thread's first stream.
  template <class... Arguments>
  requires std::constructible_from<A, Arguments...> ReplayOf(const Workload& workload,
                                                             bool anchored, Arguments... arguments)
      : workload_(workload), lanes_(workload.threads), allocator_(arguments...) {
    for (Lane& lane : lanes_) {
      for (unsigned i = 0; i < workload.streams; ++i) lane.streams.push_back(A::new_stream());
      lane.blocks.resize(workload.slots + spare_blocks);
      if (anchored) allocator_.allocate(lane.blocks[workload.slots], 256, lane.streams[0]);
    }
  }

  ~ReplayOf() override {
    for (Lane& lane : lanes_) {
      for (auto& block : lane.blocks) allocator_.free(block);
    }
    cudaDeviceSynchronize();
  }

  void fill(unsigned thread) override {
    const double deadline = now() + fill_seconds;
    for (const Operation& operation : workload_.fill) {
      apply(lanes_[thread], operation);
      if (operation.slot % 1024 == 1023 && now() > deadline) {
        throw std::runtime_error("too slow to build the live set");
      }
    }
  }

  void play(unsigned thread, std::size_t steps) override {
    Lane& lane = lanes_[thread];
    const Operation* const loop = workload_.loop.data();
    const std::size_t size = workload_.loop.size();
    std::size_t at = lane.position;
    for (; steps != 0; --steps) {
      if (at + lookahead < size) prefetch(lane.blocks[loop[at + lookahead].slot]);
      apply(lane, loop[at]);
      apply(lane, loop[at + 1]);
      at = at + 2 == size ? 0 : at + 2;
    }
    lane.position = at;
  }

  std::optional<std::size_t> peak_reserved() override { return allocator_.peak_reserved(); }

private:
  static constexpr std::size_t lookahead = 16;
  static constexpr std::size_t spare_blocks = 16;  // so that two threads write no common cache line
  static constexpr double fill_seconds = 3;

  struct alignas(128) Lane {
    std::vector<decltype(A::new_stream())> streams;
    std::vector<typename A::Block> blocks;
    std::size_t position = 0;
  };

  // With many blocks, a cache miss on our own table would be charged to the allocator. An entry can
  // lie across two cache lines.
  static void prefetch(const typename A::Block& block) {
    const auto bytes = std::as_bytes(std::span(&block, 1));
    __builtin_prefetch(&bytes.front());
    __builtin_prefetch(&bytes.back());
  }

  void apply(Lane& lane, const Operation& operation) {
    auto& block = lane.blocks[operation.slot];
    if (operation.bytes == 0) return allocator_.free(block);
    allocator_.allocate(block, operation.bytes, lane.streams[operation.stream]);
  }

  const Workload& workload_;
  std::vector<Lane> lanes_;
  A allocator_;  // destroyed before the streams, which some allocators use to the end
};

template <class P>
concept PointerAllocator = requires(P& peer, void* data, std::size_t bytes, cudaStream_t stream) {
  { peer.get(bytes, stream) } -> std::same_as<void*>;
  peer.put(data, bytes, stream);
};

/// Makes an Allocator of something that deals in bare pointers.
template <PointerAllocator P>
struct Pointers : P {
  using P::P;

  struct Block {
    void* data = nullptr;
    std::size_t bytes = 0;
    cudaStream_t stream = nullptr;
  };

  static RawStream new_stream() { return make_stream(); }

  void allocate(Block& block, std::size_t bytes, const RawStream& stream) {
    block = {this->get(bytes, stream.get()), bytes, stream.get()};
  }
  void free(Block& block) {
    if (block.data != nullptr) {
      this->put(std::exchange(block.data, nullptr), block.bytes, block.stream);
    }
  }
};

template <PointerAllocator P, std::copyable... Arguments>
std::unique_ptr<Replay> replay_pointers(const Workload& workload, Arguments... arguments) {
  return std::make_unique<ReplayOf<Pointers<P>>>(workload, false, arguments...);
}

}  // namespace bench
