// Upload, kernel and download on a stream each: a new buffer for every chunk, or a ring.
#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <stdexcept>

#include "load/rows.hpp"
#include "load/trial.hpp"
#include "support/crew.hpp"
#include "support/kernel.hpp"

namespace bench::load {
namespace {

constexpr std::size_t chunk_bytes = 64 * mib;
constexpr std::size_t chunk = chunk_bytes / sizeof(float);
constexpr std::size_t chunks = pipeline_bytes / chunk_bytes;
/// The input repeats, to pin less. No ring is this long, so a buffer reused too early still shows.
constexpr std::size_t input_chunks = 7;
/// About as long as a chunk's copy over PCIe 5, so that all three stages matter.
constexpr auto kernel_time = 1100us;

/// All contenders share the streams, since CUDA may put two streams on one hardware queue.
class Pipeline {
public:
  Pipeline() {
    crew_.split(input_.size(), [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) input_[i] = static_cast<float>(i % 1'000'003);
    });
  }

  void run_buffers(const gpubuf::DevicePool& pool) {
    for (std::size_t i = 0; i < chunks; ++i) {
      gpubuf::DeviceBuffer<float> buffer(chunk, up_, pool);
      gpubuf::copy_async(input(i), buffer, up_);
      compute_.wait(up_);
      buffer.use_on(compute_);
      transform(buffer.data());
      down_.wait(compute_);
      gpubuf::copy_async(buffer, output(i), down_);
    }
    down_.synchronize();
  }

  void run_peer(Pool& pool) {
    for (std::size_t i = 0; i < chunks; ++i) {
      const auto block = pool.allocate(chunk_bytes, up_);
      queue_stages(i, block->data());
      block->use_on(down_);
    }
    synchronize(down_);
  }

  struct Slot {
    DeviceMemory memory = malloc_device(chunk_bytes);
    RawEvent emptied = make_event();
  };

  void run_ring(const std::vector<Slot>& ring) {
    for (std::size_t i = 0; i < chunks; ++i) {
      const Slot& slot = ring[i % ring.size()];
      check(cudaStreamWaitEvent(up_, slot.emptied.get()), "cudaStreamWaitEvent");
      queue_stages(i, slot.memory.get());
      check(cudaEventRecord(slot.emptied.get(), down_), "cudaEventRecord");
    }
    synchronize(down_);
  }

  void verify(const std::function<void()>& run) {
    crew_.split(output_.size(), [&](std::size_t begin, std::size_t end) {
      std::fill(output_.data() + begin, output_.data() + end, 0.0f);
    });
    run();
    crew_.split(chunks, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) {
        if (!std::ranges::equal(input(i), output(i), {}, [](float x) { return 2 * x + 1; })) {
          throw std::runtime_error("the output is wrong");
        }
      }
    });
  }

private:
  using Pinned = gpubuf::PinnedBuffer<float>;

  std::span<float> input(std::size_t i) { return {&input_[i % input_chunks * chunk], chunk}; }
  std::span<float> output(std::size_t i) { return {&output_[i * chunk], chunk}; }

  void transform(void* data) const {
    launch_spin(compute_, kernel_time);
    launch_kernel(static_cast<float*>(data), chunk, compute_);
  }

  void follow(cudaStream_t later, cudaStream_t earlier) const {
    check(cudaEventRecord(handover_.get(), earlier), "cudaEventRecord");
    check(cudaStreamWaitEvent(later, handover_.get()), "cudaStreamWaitEvent");
  }

  void queue_stages(std::size_t i, void* device) {
    copy_on(up_, device, input(i).data(), chunk_bytes);
    follow(compute_, up_);
    transform(device);
    follow(down_, compute_);
    copy_on(down_, output(i).data(), device, chunk_bytes);
  }

  Crew crew_{8};
  gpubuf::Stream up_ = gpubuf::Stream::create();
  gpubuf::Stream compute_ = gpubuf::Stream::create();
  gpubuf::Stream down_ = gpubuf::Stream::create();
  RawEvent handover_ = make_event();
  gpubuf::PinnedPool pinned_;
  Pinned input_ = Pinned::uninitialized(input_chunks * chunk, pinned_);
  Pinned output_ = Pinned::uninitialized(chunks * chunk, pinned_);
};

/// The pools stay warm from one sample to the next. The program holds one chunk at a time.
std::vector<Result> compare_pipelines() {
  Pipeline pipeline;
  std::vector<Contender> contenders;
  const auto add = [&](const std::string& name, const std::function<void()>& run,
                       const std::function<std::size_t()>& peak_reserved) {
    const auto verify = [&pipeline, run] { pipeline.verify(run); };
    const auto finish = [=](Result& result) {
      verify();  // again, since only a warm pool reuses its memory at full speed
      result.reserved_over_live = ratio(peak_reserved(), chunk_bytes);
    };
    contenders.push_back({name, [run](std::size_t) { return timed(run); }, verify, finish, 1});
  };

  const gpubuf::DevicePool ours;
  add(
      our_pool.name, [&] { pipeline.run_buffers(ours); },
      [&] { return ours.stats().peak_reserved_bytes; });
  for (const std::size_t slots : {3u, 5u}) {
    const auto ring = std::make_shared<std::vector<Pipeline::Slot>>(slots);
    add(
        fmt::format("ring of {}", slots), [&pipeline, ring] { pipeline.run_ring(*ring); },
        [=] { return slots * chunk_bytes; });
  }
  for (const PoolKind& kind : device_pools()) {
    if (kind.make == our_pool.make) continue;
    const std::shared_ptr<Pool> pool = kind.make(gpubuf::unlimited);
    add(
        kind.name, [&pipeline, pool] { pipeline.run_peer(*pool); },
        [pool] { return pool->reserved().peak; });
  }
  auto results = measure(contenders, {.warm_up = 0, .rounds = 5, .min_rounds = 5});
  synchronize_device();
  return results;
}

}  // namespace

std::vector<Result> pipeline() {
  auto results = compare_pipelines();
  wait_until_quiet();
  return results;
}

}  // namespace bench::load
