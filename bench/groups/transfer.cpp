// Single copies beside cudaMemcpy, each timed until its bytes have arrived.
#include <fmt/format.h>

#include <stdexcept>

#include "groups/groups.hpp"
#include "harness/table.hpp"
#include "support/machine.hpp"

namespace bench {
namespace {

using Bytes = gpubuf::DeviceBuffer<std::byte>;

struct Case {
  Direction direction;
  Cache cache;
  std::size_t bytes;
  unsigned cores = 0;
  unsigned threads = 1;
};

/// One thread's part of the area.
struct alignas(128) Lane {
  std::size_t offset;
  gpubuf::Stream stream;
  gpubuf::DeviceView<std::byte> device;
  Walk walk;
};

struct Route {
  const char* name;
  bool ours;
  bool pinned;
  std::byte* host;
};

class Copies {
public:
  Copies(Area& area, const Case& work) : area_(area), case_(work) {
    if (work.threads == 1) {
      lanes_.push_back({0, area.stream, area.our_device, area.walk});
      return;
    }
    const std::size_t share = Area::bytes / work.threads;
    for (std::size_t offset = 0; offset < Area::bytes; offset += share) {
      const auto stream = gpubuf::Stream::create();
      lanes_.push_back(
          {offset, stream, buffers_.emplace_back(area.clone(offset, share, stream)), {}});
    }
  }

  std::vector<Result> run() {
    const Route routes[] = {{"gpubuf pageable", true, false, area_.pageable.get()},
                            {"cudaMemcpy pageable", false, false, area_.pageable.get()},
                            {"gpubuf pinned", true, true, area_.our_pinned.data()},
                            {"cudaMemcpy pinned", false, true, area_.driver_pinned.get()}};
    std::vector<Contender> contenders;
    for (const Route& route : routes) {
      contenders.push_back({route.name, [&](std::size_t count) { return sample(route, count); },
                            [&] { verify(route); }});
    }
    // For a long copy, the verified one is warm-up enough.
    const std::size_t bytes = case_.bytes * case_.threads;
    auto results = measure(contenders, {.warm_up = bytes >= 64 * mib ? 0u : 1u,
                                        .rounds = 21,
                                        .budget_seconds = bytes == gib ? 0.2 : 0.05,
                                        .report_cpu = bytes >= 16 * mib});
    area_.walk = lanes_[0].walk;
    return results;
  }

private:
  [[nodiscard]] bool up() const { return case_.direction == Direction::up; }

  void copy(const Route& route, const Lane& lane, std::size_t offset) const {
    std::byte* const host = route.host + lane.offset + offset;
    if (route.ours) {
      const std::span range(host, case_.bytes);
      const auto view = lane.device.subview(offset, case_.bytes);
      return up() ? gpubuf::copy_sync(range, view, lane.stream)
                  : gpubuf::copy_sync(view, range, lane.stream);
    }
    std::byte* const device = area_.driver_device.get() + lane.offset + offset;
    std::byte* const to = up() ? device : host;
    std::byte* const from = up() ? host : device;
    const cudaMemcpyKind kind = up() ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    if (case_.threads > 1) {  // cudaMemcpy would queue all threads on one stream
      check(cudaMemcpyAsync(to, from, case_.bytes, kind, lane.stream), "cudaMemcpyAsync");
      synchronize(lane.stream);
    } else if (route.pinned) {  // here cudaMemcpy itself waits
      check(cudaMemcpy(to, from, case_.bytes, kind), "cudaMemcpy");
    } else {
      copy_and_wait(to, from, case_.bytes, kind);
    }
  }

  Timing on_each_lane(const std::function<void(Lane&)>& work) {
    if (case_.threads == 1) return timed([&] { work(lanes_[0]); });
    return area_.crew.run([&](unsigned member) { work(lanes_[member]); });
  }

  Timing sample(const Route& route, std::size_t count) {
    const CoreLimit limit(case_.cores);
    if (case_.cache == Cache::hot) {
      // The untimed copy pays for what the last contender and the move to other cores left cold.
      on_each_lane([&](Lane& lane) {
        copy(route, lane, 0);
        touch({route.host + lane.offset, case_.bytes});
      });
    }
    return on_each_lane([&](Lane& lane) {
      for (std::size_t i = 0; i < count; ++i) {
        copy(route, lane, lane.walk.next(case_.bytes, lane.device.size(), case_.cache));
      }
    });
  }

  void verify(const Route& route) {
    std::vector<Destination> destinations;
    for (const Lane& lane : lanes_) {
      std::byte* const device =
          route.ours ? lane.device.data() : area_.driver_device.get() + lane.offset;
      destinations.push_back(
          {up() ? device : route.host + lane.offset, up(), lane.offset, case_.bytes});
    }
    area_.verify(destinations, [&] {
      const CoreLimit limit(case_.cores);
      on_each_lane([&](Lane& lane) { copy(route, lane, 0); });
    });
  }

  Area& area_;
  Case case_;
  std::vector<Bytes> buffers_;
  std::vector<Lane> lanes_;
};

/// One sample each: there is only one first call. Ours starts the workers and pins the ring.
std::vector<Result> first_call(std::size_t bytes) {
  const std::vector<std::byte> source(bytes, std::byte{1});
  const auto stream = gpubuf::Stream::create();
  gpubuf::DeviceBuffer<std::byte, gpubuf::Owning, gpubuf::Malloc> device(bytes, stream);
  const auto ours = [&] { gpubuf::copy_sync(source, device, stream); };
  const auto theirs = [&] {
    copy_and_wait(device.data(), source.data(), bytes, cudaMemcpyHostToDevice);
  };
  std::vector<Contender> contenders{
      repeating("cudaMemcpy first", theirs), repeating("cudaMemcpy second", theirs),
      repeating("gpubuf first", ours), repeating("gpubuf second", ours)};
  for (Contender& contender : contenders) contender.operations = 1;
  return measure(contenders, {.warm_up = 0, .rounds = 1});
}

/// Giving the memory back is not timed.
std::vector<Result> download_to_fresh(Area& area) {
  const auto contender = [&](const char* name, auto download) {
    const auto sample = [&area, download](std::size_t) {
      decltype(download()) host;
      const Timing timing = timed([&] { host = download(); });
      area.expect_pattern({host.data(), false, 0, Area::bytes});
      return timing;
    };
    return Contender{.name = name, .sample = sample, .operations = 1};
  };
  const auto ours = [&] { return gpubuf::to_host(area.our_device, area.stream); };
  const auto theirs = [&] {
    std::vector<std::byte> host(Area::bytes);
    copy_and_wait(host.data(), area.driver_device.get(), Area::bytes, cudaMemcpyDeviceToHost);
    return host;
  };
  return measure({contender("gpubuf", ours), contender("vector+cudaMemcpy", theirs)},
                 {.warm_up = 0, .budget_seconds = 0.3, .report_cpu = true});
}

}  // namespace

void run_transfer(Report& report, LazyArea& area) {
  report.row("transfer/first-call/16MiB", 16 * mib, [] { return first_call(16 * mib); });

  const auto sweep = [&](const char* mode, Cache cache, unsigned cores, unsigned threads,
                         std::initializer_list<std::size_t> sizes) {
    for (const Direction direction : {Direction::up, Direction::down}) {
      for (const std::size_t bytes : sizes) {
        const Case work{direction, cache, bytes, cores, threads};
        report.row(fmt::format("transfer/{}/{}/{}/{}", mode, name_of(direction), name_of(cache),
                               size_name(bytes)),
                   bytes * threads, [&] { return Copies(area.get(), work).run(); });
      }
    }
  };
  sweep("single", Cache::cold, 0, 1,
        {4, 256, 4 * kib, 64 * kib, 256 * kib, 512 * kib, mib, 2 * mib, 4 * mib, 16 * mib, 64 * mib,
         256 * mib, gib});
  sweep("single", Cache::hot, 0, 1,
        {4, 4 * kib, 64 * kib, 256 * kib, 512 * kib, mib, 2 * mib, 4 * mib, 16 * mib, 64 * mib});
  for (const unsigned cores : {1u, 2u}) {
    const char* const mode = cores == 1 ? "1-core" : "2-cores";
    sweep(mode, Cache::cold, cores, 1, {4, 512 * kib, 4 * mib, 64 * mib});
    sweep(mode, Cache::hot, cores, 1, {512 * kib, 2 * mib, 16 * mib});
  }
  sweep("8-threads", Cache::cold, 0, 8, {4, 64 * kib, 512 * kib, 4 * mib, 32 * mib});
  sweep("8-threads", Cache::hot, 0, 8, {512 * kib, 4 * mib});

  report.row("transfer/to-host/1GiB", Area::bytes, [&] { return download_to_fresh(area.get()); });
}

}  // namespace bench
