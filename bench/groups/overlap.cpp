// Upload, kernel and download of long vectors: one thread with start_copy, beside threads that
// block in copy_async.
#include "groups/groups.hpp"
#include "jobs/pipeline.hpp"
#include "support/kernel.hpp"
#include "support/pipeline_data.hpp"

namespace bench {
namespace {

constexpr std::size_t total_bytes = 2 * gib;
constexpr std::size_t chunk = 64 * mib / sizeof(float);

/// Each thread has a stream, and takes every nth chunk through all three stages.
class Blocking {
public:
  explicit Blocking(unsigned threads) : crew_(threads) {
    for (unsigned i = 0; i < threads; ++i) buffers_.emplace_back(chunk, gpubuf::Stream::create());
  }

  void run(std::span<const float> input, std::span<float> output) {
    crew_.run([&](unsigned member) {
      gpubuf::DeviceBuffer<float>& buffer = buffers_[member];
      for (std::size_t at = member * chunk; at < input.size(); at += crew_.size() * chunk) {
        gpubuf::copy_async(input.subspan(at, chunk), buffer, buffer.stream());
        launch_kernel(buffer.data(), chunk, buffer.stream());
        gpubuf::copy_async(buffer, output.subspan(at, chunk), buffer.stream());
      }
    });
  }

private:
  Crew crew_;
  std::vector<gpubuf::DeviceBuffer<float>> buffers_;
};

std::vector<Result> compare() {
  PipelineData data(total_bytes / sizeof(float));
  std::vector<float>& input = data.input;
  std::vector<float>& output = data.output;
  const jobs::PipelineStreams streams;
  gpubuf::PinnedVector<float> pinned_input(input.begin(), input.end());
  gpubuf::PinnedVector<float> pinned_output(output.size());
  const auto run_pinned = [&] {
    jobs::run_pipeline(pinned_input, pinned_output, chunk, streams, launch_kernel);
  };
  Contender pinned = data.contender("pinned", run_pinned);
  pinned.begin = data.contender("",
                                [&] {
                                  run_pinned();
                                  std::ranges::copy(pinned_output, output.begin());
                                })
                     .begin;
  Blocking one(1);
  Blocking three(3);

  return measure(
      {data.contender("gpubuf",
                      [&] { jobs::run_pipeline(input, output, chunk, streams, launch_kernel); }),
       pinned, data.contender("three threads", [&] { three.run(input, output); }),
       data.contender("one thread", [&] { one.run(input, output); })},
      {.rounds = 7, .budget_seconds = 0.6, .report_cpu = true});
}

}  // namespace

void run_overlap(Report& report) { report.row("start/overlap/2GiB", 2 * total_bytes, compare); }

}  // namespace bench
