// Whole files to the device and from it, beside threads of pread and pwrite.
#include <fcntl.h>

#include <algorithm>
#include <gpubuf/transfer.hpp>
#include <memory>

#include "files/kvikio.hpp"
#include "files/team.hpp"
#include "files/test_file.hpp"
#include "groups/groups.hpp"
#include "support/footprint.hpp"

namespace bench {
namespace {

constexpr std::size_t cached_bytes = 4 * gib;
// Keeps a sample on a slow disk within the watchdog's patience.
constexpr std::size_t disk_bytes = 2 * gib;
constexpr Plan disk_plan{.warm_up = 0, .rounds = 5, .budget_seconds = 3, .report_cpu = true};

using Job = std::function<void()>;

/// A file, and device memory of its size.
struct Site {
  Site(Store store, std::size_t bytes) : file(store, bytes), memory(malloc_device(bytes)) {}

  [[nodiscard]] gpubuf::DeviceView<std::byte> view() const {
    return gpubuf::borrow(memory.get(), file.bytes(), 0);
  }
  [[nodiscard]] gpubuf::FileRange range(gpubuf::IoMode mode = gpubuf::IoMode::automatic) const {
    return gpubuf::File::from_descriptor(file.descriptor(), {mode}).range(0, file.bytes());
  }

  TestFile file;
  DeviceMemory memory;
  gpubuf::Stream stream = gpubuf::Stream::create();
};

/// `prepare` is not timed.
Contender reader(Site& site, const char* name, const Job& prepare, const Job& read) {
  const auto sample = [prepare, read](std::size_t) {
    prepare();
    return timed(read);
  };
  const auto verify = [&site, sample] {
    check(cudaMemset(site.memory.get(), 0, site.file.bytes()), "cudaMemset");
    synchronize_device();
    sample(1);
    site.file.expect_pattern_at(site.memory.get());
  };
  return {name, sample, verify, {}, 1};
}

/// Those that read a file however it lies.
std::vector<Contender> libraries(Site& site, const Job& prepare) {
  return {
      reader(site, "gpubuf", prepare,
             [&] { gpubuf::copy_sync(site.range(), site.view(), site.stream); }),
      reader(site, "gpubuf start_copy", prepare,
             [&] { gpubuf::start_copy(site.range(), site.view(), site.stream).wait(); }),
#ifdef GPUBUF_BENCH_KVIKIO
      reader(site, "KvikIO", prepare,
             [&] { read_with_kvikio(site.file.path(), site.memory.get(), site.file.bytes()); }),
#endif
  };
}

std::vector<Result> read_cached(Store store) {
  Site site(store, cached_bytes);
  site.file.write_pattern();
  Team twelve(12, 2 * mib);
  Team fifteen(15, 2 * mib);
  const auto by = [&](Team& team) {
    return [&] { team.read(site.file.descriptor(), site.memory.get(), cached_bytes); };
  };
  const PinnedMemory pinned = malloc_pinned(gib);
  const auto link = [&] {
    for (std::size_t at = 0; at < cached_bytes; at += gib) {
      check(cudaMemcpy(site.memory.get() + at, pinned.get(), gib, cudaMemcpyHostToDevice),
            "cudaMemcpy");
    }
  };
  const Job nothing = [] {};
  auto contenders = libraries(site, nothing);
  contenders.push_back(reader(site, "pread, 12 threads", nothing, by(twelve)));
  contenders.push_back(reader(site, "pread, 15 threads", nothing, by(fifteen)));
  contenders.push_back({"cudaMemcpy pinned", [&](std::size_t) { return timed(link); }, {}, {}, 1});
  return measure(contenders, {.rounds = 7, .budget_seconds = 0.6, .report_cpu = true});
}

std::vector<Result> read_cold() {
  Site site(Store::disk, disk_bytes);
  site.file.write_pattern();
  Team team(16, 4 * mib);
  const Job evict = [&] { site.file.evict(); };
  auto contenders = libraries(site, evict);
  contenders.push_back(reader(site, "gpubuf direct", evict, [&] {
    gpubuf::copy_sync(site.range(gpubuf::IoMode::direct), site.view(), site.stream);
  }));
  contenders.push_back(reader(site, "direct, 16 threads", evict, [&] {
    team.read(site.file.direct_descriptor(), site.memory.get(), disk_bytes);
  }));
  contenders.push_back(reader(site, "pread, 16 threads", evict, [&] {
    team.read(site.file.descriptor(), site.memory.get(), disk_bytes);
  }));
  return measure(contenders, disk_plan);
}

/// Its host memory is how much more is resident after each write than before, added up.
Contender writer(Site& site, const char* name, bool syncs, const Job& write) {
  const auto grown = std::make_shared<double>();
  const auto sample = [&site, syncs, write, grown](std::size_t) {
    site.file.empty();
    const double before = footprint().resident;
    const Timing timing = timed([&] {
      write();
      if (syncs) site.file.sync();
    });
    *grown += std::max(footprint().resident - before, 0.0);
    return timing;
  };
  const auto verify = [&site, sample] {
    sample(1);
    site.file.expect_pattern();
  };
  return {name, sample, verify, [grown](Result& result) { result.host_bytes = *grown; }, 1};
}

std::vector<Result> write(bool syncs) {
  Site site(Store::disk, disk_bytes);
  site.file.write_pattern_to(site.memory.get());
  Team one(1, 4 * mib);
  Team eight(8, 4 * mib);
  const auto ours = [&](gpubuf::IoMode mode) {
    return [&, mode] { gpubuf::copy_sync(site.view(), site.range(mode), site.stream); };
  };
  const auto by = [&](Team& team) {
    return [&] { team.write(site.memory.get(), site.file.descriptor(), disk_bytes); };
  };
  const auto reserving = [&](Team& team, bool is_direct) {
    return [&, is_direct] {
      fallocate(site.file.descriptor(), 0, 0, disk_bytes);  // without it, they only run slower
      team.write(site.memory.get(),
                 is_direct ? site.file.direct_descriptor() : site.file.descriptor(), disk_bytes);
    };
  };
  // Who wants the bytes on the disk is told to ask for direct I/O.
  const auto mode = syncs ? gpubuf::IoMode::direct : gpubuf::IoMode::automatic;
  return measure(
      {writer(site, "gpubuf", syncs, ours(mode)), writer(site, "plain, 1 thread", syncs, by(one)),
       writer(site, "plain, 8 threads", syncs, by(eight)),
       writer(site, "plain, fallocate", syncs, reserving(one, false)),
       writer(site, "plain, direct", syncs, reserving(eight, true))},
      disk_plan);
}

}  // namespace

void run_files(Report& report) {
  report.row("file/cached/disk/4GiB", cached_bytes, [] { return read_cached(Store::disk); });
  report.row("file/cached/tmpfs/4GiB", cached_bytes, [] { return read_cached(Store::tmpfs); });
  report.row("file/cold/2GiB", disk_bytes, read_cold);
  report.row("file/write/cached/2GiB", disk_bytes, [] { return write(false); });
  report.row("file/write/synced/2GiB", disk_bytes, [] { return write(true); });
}

}  // namespace bench
