// One thread's work: random steps, each of which writes a tag to memory and later checks it.
#pragma once

#include <cstddef>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/graph.hpp>
#include <random>
#include <span>
#include <vector>

#include "harness/results.hpp"
#include "soak/shared.hpp"

namespace bench::soak {

class Worker {
public:
  Worker(Shared& shared, unsigned index);

  /// Returns with its streams idle. Failures go to the tally.
  void run_until(double deadline);

private:
  using Words = gpubuf::DeviceBuffer<Word>;
  using PinnedWords = gpubuf::PinnedBuffer<Word>;

  static constexpr std::size_t kept_bytes = 256 * kib;

  /// A tag, and the part of a buffer that is to hold it.
  struct Mark {
    Word tag = 0;
    std::size_t offset = 0;
    std::size_t count = 0;

    [[nodiscard]] gpubuf::DeviceView<Word> in(gpubuf::DeviceView<Word> buffer) const {
      return buffer.subview(offset, count);
    }
    [[nodiscard]] std::span<Word> in(PinnedWords& buffer) const {
      return {buffer.data() + offset, count};
    }
  };

  // The steps, in steps.cpp.
  void use_temporaries();
  void drop_in_flight();
  void use_short_lived_stream();
  void use_raw_stream();
  void free_bare_elsewhere();
  void upload_pinned();
  void download_pinned();
  void copy_pageable();
  void use_foreign_owner();
  void replace_kept();
  void run_graph();
  void run_own_graph();
  void upload_unannounced();
  void free_with_no_stream();
  void use_managed();
  void resize();
  void start_transfer();
  void look();
  void trim();
  void ask_for_much();
  void ask_for_too_much();
  void use_across(const gpubuf::Stream& home, const gpubuf::Stream& other, std::size_t words);

  void take_step();
  void catch_up();

  [[nodiscard]] std::size_t between(std::size_t least, std::size_t most);
  /// Log-uniform, from one word up.
  [[nodiscard]] std::size_t words_up_to(std::size_t bytes);
  [[nodiscard]] std::size_t usual_device_words();
  [[nodiscard]] std::size_t usual_pinned_words();

  [[nodiscard]] Budget::Lease lease_device(std::size_t words) const;
  [[nodiscard]] Budget::Lease lease_pinned(std::size_t words) const;
  // These three time the allocation.
  [[nodiscard]] Words on_device(std::size_t words, const gpubuf::Stream& stream) const;
  [[nodiscard]] Word* bare(std::size_t words, const gpubuf::Stream& stream) const;
  [[nodiscard]] PinnedWords pinned(std::size_t words) const;

  [[nodiscard]] Mark new_mark(std::size_t words);
  [[nodiscard]] Mark write_mark(gpubuf::DeviceView<Word> buffer, const gpubuf::Stream& stream);
  static void check_mark(gpubuf::DeviceView<Word> buffer, const Mark& mark, cudaStream_t stream);
  void check_on_host(std::span<const Word> words, Word tag) const;
  /// Queues a short kernel, so that what follows on the stream is still in flight after a drop.
  void delay(cudaStream_t stream);

  Shared& shared_;
  std::mt19937_64 random_;
  gpubuf::Stream home_ = gpubuf::Stream::create();
  gpubuf::Stream side_ = gpubuf::Stream::create();
  /// Not the home, on which a library thread may drop a foreign owner's buffer at any time.
  gpubuf::Stream captured_ = gpubuf::Stream::create();
  gpubuf::GraphMemory graph_memory_;
  std::vector<gpubuf::Event> ended_streams_;

  // A small block that outlives many steps, and so keeps a page from going back.
  Budget::Lease kept_lease_;
  Words kept_;
  Mark kept_mark_;
};

}  // namespace bench::soak
