// A whole job: a std::vector goes through a kernel into another, a chunk at a time.

#include "groups/groups.hpp"
#include "jobs/pipeline.hpp"
#include "support/bounce.hpp"
#include "support/kernel.hpp"
#include "support/pipeline_data.hpp"

namespace bench {
namespace {

constexpr std::size_t chunk_bytes = Bounce::chunk_bytes;
constexpr std::size_t chunk = chunk_bytes / sizeof(float);
constexpr std::size_t chunks = 16;

float* floats(const DeviceMemory& memory) { return reinterpret_cast<float*>(memory.get()); }

void run_plainly(const float* input, float* output) {
  const DeviceMemory device = malloc_device(chunk_bytes);
  for (std::size_t at = 0; at < chunks * chunk; at += chunk) {
    check(cudaMemcpy(device.get(), input + at, chunk_bytes, cudaMemcpyHostToDevice), "cudaMemcpy");
    launch_kernel(floats(device), chunk, nullptr);
    check(cudaMemcpy(output + at, device.get(), chunk_bytes, cudaMemcpyDeviceToHost), "cudaMemcpy");
  }
}

/// One side is on the link and in the kernel while the host empties and refills the other.
void run_by_hand(const float* input, float* output, Bounce& bounce,
                 const std::array<DeviceMemory, 2>& buffers) {
  for (std::size_t i = 0; i < chunks + 2; ++i) {
    const Bounce::Side& side = bounce.sides[i % 2];
    float* const device = floats(buffers[i % 2]);
    if (i >= 2) {
      synchronize(side.stream.get());
      bounce.move(output + (i - 2) * chunk, side.pinned.get(), chunk_bytes);
    }
    if (i < chunks) {
      bounce.upload(side, device, input + i * chunk, chunk_bytes);
      launch_kernel(device, chunk, side.stream.get());
      check(cudaMemcpyAsync(side.pinned.get(), device, chunk_bytes, cudaMemcpyDeviceToHost,
                            side.stream.get()),
            "cudaMemcpyAsync");
    }
  }
}

std::vector<Result> compare() {
  PipelineData data(chunks * chunk);
  std::vector<float>& input = data.input;
  std::vector<float>& output = data.output;
  const jobs::PipelineStreams streams;
  const std::array buffers{malloc_device(chunk_bytes), malloc_device(chunk_bytes)};
  Bounce one(1);
  Bounce eight(8);

  return measure(
      {data.contender("gpubuf",
                      [&] { jobs::run_pipeline(input, output, chunk, streams, launch_kernel); }),
       data.contender("plain", [&] { run_plainly(input.data(), output.data()); }),
       data.contender("by hand", [&] { run_by_hand(input.data(), output.data(), one, buffers); }),
       data.contender("by hand, 8 threads",
                      [&] { run_by_hand(input.data(), output.data(), eight, buffers); })},
      job_plan);
}

}  // namespace

void run_pipeline_job(Report& report) {
  report.row("jobs/pipeline", 2 * chunks * chunk_bytes, compare);
}

}  // namespace bench
