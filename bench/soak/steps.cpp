// The kinds of work. A step takes its leases first, so that they outlive its memory.
#include <algorithm>
#include <array>
#include <memory>
#include <numeric>

#include <gpubuf/growable.hpp>
#include <gpubuf/managed.hpp>
#include <gpubuf/snapshot.hpp>
#include <gpubuf/transfer.hpp>
#include "soak/worker.hpp"
#include "support/cuda.hpp"

namespace bench::soak {
namespace {

/// Stands for an object of another library. Its memory stays leased until it is released.
struct ForeignOwner {
  ForeignOwner(std::atomic<long>& owners, Budget::Lease its_lease,
               gpubuf::DeviceBuffer<Word> memory)
      : count(owners), lease(std::move(its_lease)), words(std::move(memory)) {
    ++count;
  }
  ~ForeignOwner() { --count; }

  std::atomic<long>& count;
  Budget::Lease lease;
  gpubuf::DeviceBuffer<Word> words;
};

}  // namespace

void Worker::use_temporaries() {
  std::array<std::size_t, 4> sizes{};
  for (std::size_t& words : sizes) words = usual_device_words();
  const auto lease = lease_device(std::reduce(sizes.begin(), sizes.end()));
  std::vector<std::pair<Words, Mark>> temporaries;
  for (const std::size_t words : sizes) {
    Words buffer = on_device(words, home_);
    const Mark mark = write_mark(buffer, home_);
    temporaries.emplace_back(std::move(buffer), mark);
  }
  delay(home_);
  std::ranges::shuffle(temporaries, random_);
  for (auto& [buffer, mark] : temporaries) check_mark(buffer, mark, home_);
}

void Worker::use_across(const gpubuf::Stream& home, const gpubuf::Stream& other,
                        std::size_t words) {
  const auto lease = lease_device(words);
  Words buffer = on_device(words, home);
  const Mark mark = write_mark(buffer, home);
  other.wait(home);
  buffer.use_on(other);
  delay(other);
  check_mark(buffer, mark, other);
}

void Worker::drop_in_flight() { use_across(home_, side_, usual_device_words()); }

void Worker::use_short_lived_stream() {
  const auto stream = gpubuf::Stream::create();
  use_across(stream, between(0, 1) == 0 ? stream : side_, usual_device_words());
  ended_streams_.push_back(stream.record());
}

void Worker::use_raw_stream() {
  const RawStream raw = make_stream();
  const gpubuf::Stream stream(raw.get());
  const bool is_home = between(0, 1) == 0;
  use_across(is_home ? stream : home_, is_home ? side_ : stream, usual_device_words());
  ended_streams_.push_back(stream.record());
}

void Worker::free_bare_elsewhere() {
  const std::size_t words = usual_device_words();
  const auto lease = lease_device(words);
  const auto memory = gpubuf::borrow(bare(words, home_), words, 0);
  const Mark mark = write_mark(memory, home_);
  side_.wait(home_);
  delay(side_);
  check_mark(memory, mark, side_);
  shared_.device_pool.deallocate(memory.data(), memory.size_bytes(), side_);
}

void Worker::upload_pinned() {
  // Now and then a large one, which the pool can serve only with what others have freed.
  const std::size_t limit = shared_.runtime.pinned_limit / sizeof(Word);
  const std::size_t words =
      between(0, 29) == 0 ? between(limit / 8, limit / 3) : usual_pinned_words();
  const auto device_lease = lease_device(words);
  const auto pinned_lease = lease_pinned(words);
  Words buffer = on_device(words, home_);
  PinnedWords source = pinned(words);
  const Mark mark = new_mark(words);
  std::ranges::fill(mark.in(source), mark.tag);
  delay(home_);
  gpubuf::copy_async(mark.in(source), mark.in(buffer), home_);
  source.reset();
  check_mark(buffer, mark, home_);
}

void Worker::download_pinned() {
  const std::size_t words = usual_pinned_words();
  const auto device_lease = lease_device(words);
  const auto pinned_lease = lease_pinned(words);
  Words buffer = on_device(words, home_);
  PinnedWords destination = pinned(words);
  const Mark mark = write_mark(buffer, home_);
  side_.wait(home_);
  delay(side_);
  gpubuf::copy_async(mark.in(buffer), mark.in(destination), side_);
  buffer.reset();
  side_.synchronize();
  check_on_host(mark.in(destination), mark.tag);
}

// Whole buffers on the simulator too, since only a long copy is staged.
void Worker::copy_pageable() {
  const std::size_t words = words_up_to(8 * mib);
  const auto lease = lease_device(words);
  Words buffer = on_device(words, home_);
  const Word tag = new_mark(words).tag;
  std::vector<Word> source(words, tag);
  gpubuf::copy_async(source, buffer, home_);
  std::ranges::fill(source, ~tag);
  side_.wait(home_);
  check_on_host(gpubuf::to_host(buffer, side_), tag);
}

void Worker::use_foreign_owner() {
  const std::size_t words = usual_device_words();
  auto lease = lease_device(words);
  auto owner = std::make_shared<ForeignOwner>(shared_.foreign_owners, std::move(lease),
                                              on_device(words, home_));
  Word* const data = owner->words.data();
  side_.wait(home_);
  auto memory = gpubuf::foreign(std::move(owner), data, words, side_);
  const Mark mark = write_mark(memory, side_);
  delay(side_);
  check_mark(memory, mark, side_);
}

void Worker::replace_kept() {
  if (!kept_.empty()) check_mark(kept_, kept_mark_, home_);
  kept_.reset();
  kept_ = on_device(words_up_to(kept_bytes), home_);
  kept_mark_ = write_mark(kept_, home_);
}

// CUDA reports the end of a graph late, so its memory outlives the lease, and is kept small.
void Worker::run_graph() {
  const std::size_t words = words_up_to(256 * kib);
  const auto lease = lease_device(words);
  const RawGraph graph = capture(captured_, [&] {
    Words temporary = on_device(words, captured_);
    const Mark mark = write_mark(temporary, captured_);
    delay(captured_);
    check_mark(temporary, mark, captured_);
  });
  const RawExecutable executable = instantiate(graph.get());
  for (int i = 0; i < 2; ++i)
    check(cudaGraphLaunch(executable.get(), captured_), "cudaGraphLaunch");
  captured_.synchronize();
}

// Its output lies where a temporary did, and outlives it.
void Worker::run_own_graph() {
  const std::size_t words = words_up_to(512 * kib);
  const auto lease = lease_device(2 * words + mib);
  Words output;
  Mark mark;
  gpubuf::Graph::capture(captured_, graph_memory_, [&] {
    output = on_device(words, captured_);
    static_cast<void>(write_mark(output, captured_));
    output.reset();
    output = on_device(words, captured_);
    mark = write_mark(output, captured_);
  }).launch(captured_);
  check_mark(output, mark, captured_);
  captured_.synchronize();
}

void Worker::upload_unannounced() {
  const std::size_t words = usual_pinned_words();
  const auto device_lease = lease_device(words);
  const auto pinned_lease = lease_pinned(words);
  Words buffer = on_device(words, home_);
  PinnedWords source = pinned(words);
  const Mark mark = new_mark(words);
  std::ranges::fill(mark.in(source), mark.tag);
  delay(home_);
  copy_on(home_, mark.in(buffer).data(), mark.in(source).data(), mark.count * sizeof(Word));
  source.reset();
  check_mark(buffer, mark, home_);
}

void Worker::free_with_no_stream() {
  const std::size_t words = usual_device_words();
  const auto lease = lease_device(words);
  const auto memory =
      gpubuf::borrow<Word>(shared_.device_pool.allocate(words * sizeof(Word)), words, 0);
  const Mark mark = write_mark(memory, side_);
  delay(side_);
  check_mark(memory, mark, side_);
  shared_.device_pool.deallocate(memory.data());
}

void Worker::use_managed() {
  gpubuf::DeviceBuffer<Word, gpubuf::Owning, gpubuf::Managed> buffer(64 * kib, home_);
  const Mark mark = write_mark(buffer, home_);
  side_.wait(home_);
  delay(side_);
  check_mark(buffer, mark, side_);
}

void Worker::resize() {
  const std::size_t words = usual_device_words();
  const auto lease = lease_device(3 * words + mib);
  const auto grow = [&](auto buffer) {
    const Mark mark = write_mark(buffer, home_);
    buffer.resize(2 * words);
    delay(home_);
    check_mark(buffer, mark, home_);
  };
  if (between(0, 3) != 0) return grow(on_device(words, home_));
  grow(gpubuf::DeviceBuffer<Word, gpubuf::Owning, gpubuf::Growable>(
      words, home_, {.max_bytes = 2 * words * sizeof(Word), .pool = shared_.device_pool}));
}

void Worker::start_transfer() {
  const std::size_t words = words_up_to(4 * mib);
  const auto lease = lease_device(words);
  Words buffer = on_device(words, home_);
  const Mark mark = new_mark(words);
  const gpubuf::Transfer transfer = start_copy(std::vector(words, mark.tag), buffer, home_);
  check_mark(buffer, mark, home_);
  transfer.wait();
}

void Worker::look() {
  const gpubuf::Snapshot now = snapshot(shared_.device_pool);
  if (now.split.live_bytes > now.stats.max_bytes)
    shared_.tally.add_failure("a snapshot has more live bytes than the limit", "device");
}

void Worker::trim() {
  if (between(0, 1) == 0) return shared_.device_pool.trim(between(0, shared_.runtime.device_limit));
  shared_.pinned_pool.trim(between(0, shared_.runtime.pinned_limit));
}

// With all the kept blocks, it is still within the budget.
void Worker::ask_for_much() {
  const std::size_t limit = shared_.runtime.device_limit / sizeof(Word);
  use_across(home_, side_, between(limit / 8, limit * 2 / 5));
}

void Worker::ask_for_too_much() {
  const bool is_device = between(0, 1) == 0;
  try {
    if (is_device) {
      on_device(shared_.runtime.device_limit / sizeof(Word) + 1, home_).reset();
    } else {
      pinned(shared_.runtime.pinned_limit / sizeof(Word) + 1).reset();
    }
  } catch (const gpubuf::OutOfMemory&) {
    return;
  }
  shared_.tally.add_failure("a request over the limit was served", is_device ? "device" : "pinned");
}

}  // namespace bench::soak
