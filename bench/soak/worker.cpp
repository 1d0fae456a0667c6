// Choosing the steps, and what they are made of.
#include "soak/worker.hpp"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <string>

#include "harness/measure.hpp"
#include "support/spin.hpp"

namespace bench::soak {
namespace {

/// A worker waits for its streams this often, so an allocation never has much work to wait for.
constexpr int steps_ahead = 8;
/// A usual request is up to this share of its pool's limit, so 16 workers can fill the budget.
constexpr std::size_t usual_requests_per_limit = 32;

template <std::invocable Allocate>
auto tallied(Tally& tally, const char* memory, std::size_t words, Allocate allocate) {
  const double start = now();
  auto result = allocate();
  tally.add_allocation(memory, words * sizeof(Word), now() - start);
  return result;
}

}  // namespace

Worker::Worker(Shared& shared, unsigned index)
    : shared_(shared), random_(index), kept_lease_(shared.device_budget.take(kept_bytes)) {}

void Worker::run_until(double deadline) {
  do {
    for (int i = 0; i < steps_ahead; ++i) take_step();
    catch_up();
  } while (now() < deadline);
}

void Worker::take_step() {
  struct Step {
    const char* name;
    void (Worker::*run)();
    std::size_t weight;
  };
  static constexpr Step steps[] = {{"temporaries", &Worker::use_temporaries, 250},
                                   {"a drop in flight", &Worker::drop_in_flight, 170},
                                   {"a short-lived stream", &Worker::use_short_lived_stream, 60},
                                   {"a raw stream", &Worker::use_raw_stream, 60},
                                   {"bare memory", &Worker::free_bare_elsewhere, 80},
                                   {"a pinned upload", &Worker::upload_pinned, 130},
                                   {"a pinned download", &Worker::download_pinned, 60},
                                   {"a pageable copy", &Worker::copy_pageable, 40},
                                   {"a foreign owner", &Worker::use_foreign_owner, 60},
                                   {"the kept block", &Worker::replace_kept, 50},
                                   {"a graph", &Worker::run_graph, 30},
                                   {"a Graph", &Worker::run_own_graph, 30},
                                   {"an unannounced upload", &Worker::upload_unannounced, 40},
                                   {"memory with no stream", &Worker::free_with_no_stream, 40},
                                   {"managed memory", &Worker::use_managed, 10},
                                   {"a resize", &Worker::resize, 40},
                                   {"a started copy", &Worker::start_transfer, 20},
                                   {"a snapshot", &Worker::look, 3},
                                   {"a trim", &Worker::trim, 3},
                                   {"a large request", &Worker::ask_for_much, 17},
                                   {"a request over the limit", &Worker::ask_for_too_much, 5}};
  std::size_t total = 0;
  for (const Step& step : steps) total += step.weight;
  const Step* step = steps;
  for (std::size_t draw = between(0, total - 1); draw >= step->weight; ++step) draw -= step->weight;
  try {
    (this->*step->run)();
  } catch (const gpubuf::OutOfMemory& error) {
    shared_.tally.add_failure(std::string("out of memory with room, in ") + step->name,
                              error.what());
  } catch (const std::exception& error) {
    shared_.tally.add_failure(std::string("an exception in ") + step->name, error.what());
  }
  shared_.tally.add_step();
}

void Worker::catch_up() {
  home_.synchronize();
  side_.synchronize();
  for (const gpubuf::Event& end : ended_streams_) end.synchronize();
  ended_streams_.clear();
}

std::size_t Worker::between(std::size_t least, std::size_t most) {
  return std::uniform_int_distribution(least, most)(random_);
}

std::size_t Worker::words_up_to(std::size_t bytes) {
  const std::size_t most = bytes / sizeof(Word);
  const double exponent = std::uniform_real_distribution()(random_);
  return static_cast<std::size_t>(std::pow(static_cast<double>(most), exponent));
}

std::size_t Worker::usual_device_words() {
  return words_up_to(shared_.runtime.device_limit / usual_requests_per_limit);
}

std::size_t Worker::usual_pinned_words() {
  return words_up_to(shared_.runtime.pinned_limit / usual_requests_per_limit);
}

Budget::Lease Worker::lease_device(std::size_t words) const {
  return shared_.device_budget.take(words * sizeof(Word));
}

Budget::Lease Worker::lease_pinned(std::size_t words) const {
  return shared_.pinned_budget.take(words * sizeof(Word));
}

Worker::Words Worker::on_device(std::size_t words, const gpubuf::Stream& stream) const {
  return tallied(shared_.tally, "device", words,
                 [&] { return Words(words, stream, shared_.device_pool); });
}

Word* Worker::bare(std::size_t words, const gpubuf::Stream& stream) const {
  return tallied(shared_.tally, "bare", words, [&] {
    return static_cast<Word*>(shared_.device_pool.allocate(words * sizeof(Word), stream));
  });
}

Worker::PinnedWords Worker::pinned(std::size_t words) const {
  return tallied(shared_.tally, "pinned", words,
                 [&] { return PinnedWords::uninitialized(words, shared_.pinned_pool); });
}

Worker::Mark Worker::new_mark(std::size_t words) {
  const std::size_t count = std::min(words, shared_.runtime.most_words_checked);
  // Two blocks that share memory most often share their first or their last word.
  return {static_cast<Word>(random_()), between(0, 1) * (words - count), count};
}

Worker::Mark Worker::write_mark(gpubuf::DeviceView<Word> buffer, const gpubuf::Stream& stream) {
  const Mark mark = new_mark(buffer.size());
  gpubuf::fill_async(mark.in(buffer), mark.tag, stream);
  return mark;
}

void Worker::check_mark(gpubuf::DeviceView<Word> buffer, const Mark& mark, cudaStream_t stream) {
  launch_check(mark.in(buffer).data(), mark.count, mark.tag, stream);
}

void Worker::check_on_host(std::span<const Word> words, Word tag) const {
  const std::size_t wrong = words.size() - static_cast<std::size_t>(std::ranges::count(words, tag));
  if (wrong == 0) return;
  shared_.tally.add_failure("wrong data on the host", std::to_string(wrong) + " of " +
                                                          std::to_string(words.size()) + " words");
}

void Worker::delay(cudaStream_t stream) {
  launch_spin(stream, std::chrono::microseconds(between(0, 300)));
}

}  // namespace bench::soak
