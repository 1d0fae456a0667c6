// What a careful programmer sets up once to copy ordinary memory without gpubuf.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>

#include "support/crew.hpp"
#include "support/cuda.hpp"

namespace bench {

/// Two pinned buffers with a stream each, and threads that fill and empty them.
struct Bounce {
  static constexpr std::size_t chunk_bytes = 16 * mib;

  struct Side {
    RawStream stream = make_stream();
    PinnedMemory pinned = malloc_pinned(chunk_bytes);
  };

  explicit Bounce(unsigned threads) : crew(threads) {}

  void move(void* to, const void* from, std::size_t bytes) {
    crew.split(bytes, [=](std::size_t begin, std::size_t end) {
      std::memcpy(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                  end - begin);
    });
  }

  /// The side's last copy must be done.
  void upload(const Side& side, void* device, const void* host, std::size_t bytes) {
    move(side.pinned.get(), host, bytes);
    check(cudaMemcpyAsync(device, side.pinned.get(), bytes, cudaMemcpyHostToDevice,
                          side.stream.get()),
          "cudaMemcpyAsync");
  }

  Crew crew;
  std::array<Side, 2> sides;
};

inline constexpr Plan job_plan{
    .warm_up = 0, .rounds = 7, .budget_seconds = 0.2, .report_cpu = true};

}  // namespace bench
