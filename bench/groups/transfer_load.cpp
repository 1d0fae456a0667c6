// Pageable copies where threads and a ring could do worse than CUDA: on busy CPUs, behind a busy
// stream, and in narrow rows.
#include <fmt/format.h>

#include <span>
#include <thread>

#include "groups/groups.hpp"
#include "harness/table.hpp"
#include "support/gate.hpp"
#include "support/machine.hpp"

namespace bench {
namespace {

std::vector<Result> on_busy_cpus(Area& area, std::size_t bytes) {
  std::vector<std::jthread> rivals;
  for (unsigned core = describe_machine().cores; core > 0; --core) {
    rivals.emplace_back([](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
      }
    });
  }
  std::byte* const host = area.pageable.get();
  const auto contender = [&](const char* name, auto copy) {
    Contender result = repeating(
        name, [&area, bytes, copy] { copy(area.walk.next(bytes, Area::bytes, Cache::cold)); });
    result.begin = [&area, bytes, host, copy] {
      area.verify({{host, false, 0, bytes}}, [&] { copy(0); });
    };
    result.operations = 1000;  // many time slices, so that a median cannot hide the lost ones
    return result;
  };
  const auto ours = [&](std::size_t at) {
    gpubuf::copy_sync(area.our_device.subview(at, bytes), std::span(host + at, bytes), area.stream);
  };
  const auto theirs = [&](std::size_t at) {
    copy_and_wait(host + at, area.driver_device.get() + at, bytes, cudaMemcpyDeviceToHost);
  };
  auto results = measure({contender("gpubuf", ours), contender("cudaMemcpy", theirs)},
                         {.rounds = 5, .budget_seconds = 2});
  gpubuf::set_staging_options(gpubuf::staging_options());  // forgets that the CPUs were busy
  return results;
}

/// The time is how long the caller is held.
std::vector<Result> behind_kernel(Area& area, std::size_t bytes, std::size_t members) {
  const std::size_t stride = 2 * bytes;
  const std::byte* const host = area.pageable.get();
  gpubuf::CopyBatch batch;
  for (std::size_t at = 0; at < members * stride; at += stride) {
    batch.add(std::span(host + at, bytes), area.our_device.subview(at, bytes));
  }
  const auto contender = [&](const char* name, std::byte* device, std::function<void()> copy) {
    const auto sample = [&area, copy](std::size_t) {
      launch_spin(area.stream, std::chrono::milliseconds(50));
      const Timing timing = timed(copy);
      area.stream.synchronize();
      return timing;
    };
    const auto verify = [=, &area] {
      area.verify({{device, true, 0, bytes, members, stride}}, [&] { sample(1); });
    };
    return Contender{name, sample, verify, {}, 1};
  };
  const auto ours = [&] {
    if (members > 1) return batch.submit(area.stream);
    gpubuf::copy_async(std::span(host, bytes), area.our_device.subview(0, bytes), area.stream);
  };
  const auto theirs = [&] {
    for (std::size_t at = 0; at < members * stride; at += stride) {
      copy_on(area.stream, area.driver_device.get() + at, host + at, bytes);
    }
  };
  return measure({contender("gpubuf", area.our_device.data(), ours),
                  contender("cudaMemcpyAsync", area.driver_device.get(), theirs)},
                 {.warm_up = 0, .rounds = 5});
}

constexpr std::size_t row_count = 65'536;
constexpr std::size_t row_bytes = 64;

std::vector<Result> narrow_rows(Area& area, Direction direction) {
  constexpr std::size_t pitch = 2 * row_bytes;
  constexpr std::size_t extent = row_count * pitch;
  const bool up = direction == Direction::up;
  std::byte* const host = area.pageable.get();
  const auto contender = [&](const char* name, std::byte* device, auto queue) {
    const auto copy = [&area, queue](std::size_t at) {
      queue(at);
      area.stream.synchronize();
    };
    Contender result =
        repeating(name, [&area, copy] { copy(area.walk.next(extent, Area::bytes, Cache::cold)); });
    result.begin = [=, &area] {
      area.verify({{up ? device : host, up, 0, row_bytes, row_count, pitch}}, [&] { copy(0); });
    };
    return result;
  };
  const auto ours = [&](std::size_t at) {
    const std::span rows(host + at, extent);
    const auto view = area.our_device.subview(at, extent);
    up ? gpubuf::copy_2d_async(rows, pitch, view, pitch, row_bytes, row_count, area.stream)
       : gpubuf::copy_2d_async(view, pitch, rows, pitch, row_bytes, row_count, area.stream);
  };
  const auto theirs = [&](std::size_t at) {
    std::byte* const device = area.driver_device.get() + at;
    check(cudaMemcpy2DAsync(up ? device : host + at, pitch, up ? host + at : device, pitch,
                            row_bytes, row_count, cudaMemcpyDefault, area.stream),
          "cudaMemcpy2DAsync");
  };
  return measure({contender("gpubuf", area.our_device.data(), ours),
                  contender("cudaMemcpy2DAsync", area.driver_device.get(), theirs)});
}

/// What the host pays for a small pinned upload. A sample is shorter than the stream's queue.
std::vector<Result> queue_small_copies(Area& area) {
  constexpr std::size_t bytes = 4 * kib;
  const auto contender = [&](const char* name, std::byte* device, auto copy) {
    const auto sample = [=, &area](std::size_t count) {
      const Timing timing = repeating(name, copy).sample(count);
      area.stream.synchronize();
      return timing;
    };
    const auto verify = [=, &area] { area.verify({{device, true, 0, bytes}}, [&] { sample(1); }); };
    return Contender{name, sample, verify, {}, 256};
  };
  const std::span host(area.our_pinned.data(), bytes);
  const auto view = area.our_device.subview(0, bytes);
  std::byte* const device = area.driver_device.get();
  return measure({contender("gpubuf", view.data(), [&] { copy_async(host, view, area.stream); }),
                  contender("cudaMemcpyAsync", device,
                            [&] { copy_on(area.stream, device, host.data(), bytes); })},
                 {.rounds = 21});
}

}  // namespace

void run_transfer_load(Report& report, LazyArea& area) {
  report.row("transfer/queue/4KiB", 0, [&] { return queue_small_copies(area.get()); });
  report.row("transfer/busy-cpus/down/2MiB", 2 * mib,
             [&] { return on_busy_cpus(area.get(), 2 * mib); });
  for (const std::size_t bytes : {512 * kib, 2 * mib}) {
    report.row("transfer/behind-kernel/" + size_name(bytes), 0,
               [&] { return behind_kernel(area.get(), bytes, 1); });
  }
  report.row("transfer/behind-kernel/4x1KiB", 0, [&] { return behind_kernel(area.get(), kib, 4); });
  for (const Direction direction : {Direction::up, Direction::down}) {
    report.row(fmt::format("transfer/rows/{}/64B", name_of(direction)), row_count * row_bytes,
               [&] { return narrow_rows(area.get(), direction); });
  }
}

}  // namespace bench
