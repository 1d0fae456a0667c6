// Passes buffers between source files that disagree on what stream 0 is, and between threads.
#include <cstdio>
#include <future>
#include <vector>

#include "modes.hpp"

using namespace gpubuf;

int main() {
  if (make_on_stream_zero(0).stream() != Stream::legacy() ||
      make_in_per_thread_mode(0).stream() != Stream::per_thread()) {
    std::puts("stream 0 does not follow the mode of its source file");
    return 1;
  }
  for (unsigned char round = 1; round <= 20; ++round) {
    auto theirs = std::async(std::launch::async, make_in_per_thread_mode, round).get();
    auto seen = PinnedBuffer<unsigned char>::zeroed(theirs.size());
    copy_async(theirs, seen, nullptr);
    theirs.reset();
    const auto next = round % 2 == 0 ? make_on_stream_zero(0xff) : make_in_per_thread_mode(0xff);
    Stream::legacy().synchronize();
    if (std::vector(seen.begin(), seen.end()) != std::vector(seen.size(), round)) {
      std::printf("round %d was corrupted\n", round);
      return 1;
    }
  }
}
