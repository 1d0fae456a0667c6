// Pageable copies that do not block: how long the caller is held, and when the bytes have arrived.
#include <fmt/format.h>

#include <gpubuf/transfer.hpp>
#include <span>
#include <thread>

#include "files/test_file.hpp"
#include "groups/groups.hpp"
#include "support/gate.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

/// Behind a busy stream, `done` counts from the moment that the stream goes on.
struct Times {
  Timing held;
  Timing done;
};

gpubuf::Transfer start_ours(Area& area, bool up) {
  const std::span host(area.pageable.get(), Area::bytes);
  return up ? gpubuf::start_copy(host, area.our_device, area.stream)
            : gpubuf::start_copy(area.our_device, host, area.stream);
}

gpubuf::Transfer start_pinned(Area& area, bool up) {
  std::byte* const host = area.driver_pinned.get();
  std::byte* const device = area.driver_device.get();
  copy_on(area.stream, up ? device : host, up ? host : device, Area::bytes);
  return {};
}

std::vector<Result> compare(Area& area, bool up, bool is_busy, Timing Times::*figure) {
  Gate gate;
  const auto run = [&](auto start) {
    gpubuf::Transfer transfer;
    if (is_busy) gate.close(area.stream);
    Times times{timed([&] { transfer = start(area, up); }), {}};
    if (is_busy) std::this_thread::sleep_for(50ms);  // until the library's threads are asleep
    times.done = timed([&] {
      gate.open();
      transfer.wait();
      area.stream.synchronize();
    });
    if (!is_busy) times.done = {times.held.wall + times.done.wall, times.held.cpu + times.done.cpu};
    return times;
  };
  const auto contender = [&](const char* name, auto start, std::byte* device, std::byte* host) {
    const auto verify = [=, &area] {
      area.verify({{up ? device : host, up, 0, Area::bytes}}, [&] { run(start); });
    };
    return Contender{name, [=](std::size_t) { return run(start).*figure; }, verify, {}, 1};
  };
  return measure({contender("gpubuf", start_ours, area.our_device.data(), area.pageable.get()),
                  contender("cudaMemcpy pinned", start_pinned, area.driver_device.get(),
                            area.driver_pinned.get())},
                 {.warm_up = 0, .rounds = 7, .budget_seconds = 0.2, .report_cpu = true});
}

/// 200 ms of doing nothing, while four streams each have sixteen transfers behind a kernel.
std::vector<Result> waiting(Area& area) {
  constexpr std::size_t bytes = 16 * mib;
  Gate gate;
  std::vector<gpubuf::Stream> streams(4);
  for (gpubuf::Stream& stream : streams) stream = gpubuf::Stream::create();
  const auto sample = [&](std::size_t) {
    gate.close(area.stream);
    for (const gpubuf::Stream& stream : streams) stream.wait(area.stream);
    std::vector<gpubuf::Transfer> transfers;
    for (std::size_t at = 0; at < Area::bytes; at += bytes) {
      transfers.push_back(gpubuf::start_copy(std::span(area.pageable.get() + at, bytes),
                                             area.our_device.subview(at, bytes),
                                             streams[at / bytes % streams.size()]));
    }
    const Timing timing = timed([] { std::this_thread::sleep_for(200ms); });
    gate.open();
    for (const gpubuf::Transfer& transfer : transfers) transfer.wait();
    return timing;
  };
  const auto verify = [&] {
    area.verify({{area.our_device.data(), true, 0, Area::bytes}}, [&] { sample(1); });
  };
  return measure({{"gpubuf", sample, verify, {}, 1}},
                 {.warm_up = 0, .rounds = 3, .report_cpu = true});
}

/// The longest that a small download takes on six streams, beside four writes of a checkpoint.
std::vector<Result> beside_checkpoint(Area& area) {
  constexpr std::size_t part = Area::bytes / 4;
  constexpr std::size_t small = 64 * kib;
  const TestFile store(Store::disk, Area::bytes);
  const gpubuf::File file = gpubuf::File::from_descriptor(store.descriptor());
  std::vector<gpubuf::Stream> streams(10);
  for (gpubuf::Stream& stream : streams) stream = gpubuf::Stream::create();
  const auto sample = [&](std::size_t) {
    store.empty();
    std::vector<gpubuf::Transfer> writes;
    for (std::size_t i = 0; i < 4; ++i) {
      writes.push_back(gpubuf::start_copy(area.our_device.subview(i * part, part),
                                          file.range(i * part, part), streams[i]));
    }
    Timing longest;
    for (const gpubuf::Stream& stream : std::span(streams).subspan(4)) {
      longest.wall = std::max(longest.wall, timed([&] {
                                              copy_on(stream, area.driver_pinned.get(),
                                                      area.reference.get(), small);
                                              synchronize(stream);
                                            }).wall);
    }
    for (const gpubuf::Transfer& write : writes) write.wait();
    return longest;
  };
  const auto verify = [&] {
    area.verify({{area.driver_pinned.get(), false, 0, small}}, [&] { sample(1); });
    file.read(0, {area.pageable.get(), Area::bytes});
    area.expect_pattern({area.pageable.get(), false, 0, Area::bytes});
  };
  return measure({{"gpubuf", sample, verify, {}, 1}}, {.warm_up = 0, .rounds = 3});
}

}  // namespace

void run_start_copy(Report& report, LazyArea& area) {
  for (const Direction direction : {Direction::up, Direction::down}) {
    for (const bool is_busy : {false, true}) {
      const bool up = direction == Direction::up;
      const auto name = fmt::format("{}/{}/1GiB", name_of(direction), is_busy ? "busy" : "idle");
      report.row("start/held/" + name, 0,
                 [&] { return compare(area.get(), up, is_busy, &Times::held); });
      report.row("start/done/" + name, Area::bytes,
                 [&] { return compare(area.get(), up, is_busy, &Times::done); });
    }
  }
  report.row("start/checkpoint", 0, [&] { return beside_checkpoint(area.get()); });
  report.row("start/waiting", 0, [&] { return waiting(area.get()); });
}

}  // namespace bench
