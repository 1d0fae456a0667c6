#include "files/team.hpp"

#include <atomic>

#include "files/test_file.hpp"

namespace bench {

Team::Team(unsigned threads, std::size_t piece_bytes)
    : piece_(piece_bytes),
      slots_(malloc_pinned(2 * piece_bytes * threads)),
      members_(threads),
      crew_(threads) {}

void Team::read(int descriptor, std::byte* device, std::size_t bytes) {
  std::atomic<std::size_t> next{0};
  crew_.run([&](unsigned index) {
    const Member& member = members_[index];
    for (std::size_t turn = 0, at = next.fetch_add(piece_); at < bytes;
         ++turn, at = next.fetch_add(piece_)) {
      cudaEvent_t const event = member.events[turn % 2].get();
      check(cudaEventSynchronize(event), "cudaEventSynchronize");
      read_at(descriptor, slot(index, turn), piece_, at);
      copy_on(member.stream.get(), device + at, slot(index, turn), piece_);
      check(cudaEventRecord(event, member.stream.get()), "cudaEventRecord");
    }
    synchronize(member.stream.get());
  });
}

void Team::write(const std::byte* device, int descriptor, std::size_t bytes) {
  std::atomic<std::size_t> next{0};
  crew_.run([&](unsigned index) {
    cudaStream_t const stream = members_[index].stream.get();
    const auto fetch = [&](std::size_t turn) {
      const std::size_t at = next.fetch_add(piece_);
      if (at < bytes) copy_on(stream, slot(index, turn), device + at, piece_);
      return at;
    };
    for (std::size_t turn = 0, at = fetch(0); at < bytes; ++turn) {
      synchronize(stream);
      const std::size_t following = fetch(turn + 1);
      write_at(descriptor, slot(index, turn), piece_, at);
      at = following;
    }
  });
}

}  // namespace bench
