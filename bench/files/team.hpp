// What a careful programmer sets up to move a file without gpubuf.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "support/crew.hpp"
#include "support/cuda.hpp"

namespace bench {

/// Threads with two pinned slots and a stream each: one slot is on the link while the thread reads
/// or writes the other. Sizes are multiples of the piece.
class Team {
public:
  Team(unsigned threads, std::size_t piece_bytes);

  void read(int descriptor, std::byte* device, std::size_t bytes);
  void write(const std::byte* device, int descriptor, std::size_t bytes);

private:
  struct Member {
    RawStream stream = make_stream();
    std::array<RawEvent, 2> events{make_event(), make_event()};
  };

  [[nodiscard]] std::byte* slot(unsigned member, std::size_t turn) const {
    return slots_.get() + (2 * member + turn % 2) * piece_;
  }

  std::size_t piece_;
  PinnedMemory slots_;
  std::vector<Member> members_;
  Crew crew_;
};

}  // namespace bench
