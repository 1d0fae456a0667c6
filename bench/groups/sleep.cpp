// 4 GiB off the device and back. Each sample is a pool's first sleep, or the wake after it.
#include <algorithm>
#include <stdexcept>

#include "groups/groups.hpp"
#include "load/trial.hpp"

namespace bench {
namespace {

constexpr std::size_t total_bytes = 4 * gib;
constexpr std::size_t buffers = 64;

enum class Half { sleep, wake };

load::Outcome with_gpubuf(Half half) {
  const auto stream = gpubuf::Stream::create();
  const gpubuf::DevicePool pool;
  std::vector<gpubuf::DeviceBuffer<int>> model;
  for (std::size_t i = 0; i < buffers; ++i) {
    fill_async(model.emplace_back(total_bytes / buffers / sizeof(int), stream, pool),
               static_cast<int>(i + 1), stream);
  }
  stream.synchronize();
  const Timing sleep = timed([&] { pool.sleep(); });
  const Timing wake = timed([&] { pool.wake(); });
  auto seen = gpubuf::PinnedBuffer<int>::uninitialized(model.front().size());
  for (std::size_t i = 0; i < buffers; ++i) {
    copy_sync(model[i], seen, stream);
    if (std::ranges::count(seen, static_cast<int>(i + 1)) != std::ssize(seen))
      throw std::runtime_error("a buffer woke with wrong bytes");
  }
  return {.seconds = (half == Half::sleep ? sleep : wake).wall};
}

std::vector<Result> compare(Half half) {
  const DeviceMemory device = malloc_device(total_bytes);
  const PinnedMemory pinned = malloc_pinned(total_bytes);
  const auto save = [&](std::byte* host) {
    copy_and_wait(host, device.get(), total_bytes, cudaMemcpyDeviceToHost);
  };
  const auto link = [&] {
    if (half == Half::sleep) return save(pinned.get());
    copy_and_wait(device.get(), pinned.get(), total_bytes, cudaMemcpyHostToDevice);
  };
  const auto pin_and_save = [&] {
    PinnedMemory fresh;
    return load::Outcome{timed([&] { save((fresh = malloc_pinned(total_bytes)).get()); }).wall};
  };
  std::vector<load::Trial> trials{
      {"gpubuf", [&] { return with_gpubuf(half); }},
      {"cudaMemcpy pinned", [&] { return load::Outcome{timed(link).wall}; }}};
  if (half == Half::sleep) trials.push_back({"cudaMallocHost+copy", pin_and_save});
  return load::compare(trials, 3);
}

}  // namespace

void run_sleep(Report& report) {
  report.row("growth/sleep/4GiB", total_bytes, [] { return compare(Half::sleep); });
  report.row("growth/wake/4GiB", total_bytes, [] { return compare(Half::wake); });
}

}  // namespace bench
