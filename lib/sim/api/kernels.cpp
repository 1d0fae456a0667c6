// The library's kernels as host loops.
#include "cuda/kernels.hpp"

#include <algorithm>
#include <cstring>
#include <gpubuf/sim.hpp>
#include <utility>
#include <vector>

#include "sim/device.hpp"
#include "sim/stream.hpp"

namespace gpubuf::detail {
namespace {

// More than one, so that a body's striding is exercised too.
constexpr std::size_t threads = 3;

std::byte* on_host(const void* pointer) {
  return static_cast<std::byte*>(sim::host_address(pointer));
}

std::ptrdiff_t distance_to_host(const void* pointer) {
  return static_cast<std::ptrdiff_t>(reinterpret_cast<std::uintptr_t>(on_host(pointer)) -
                                     reinterpret_cast<std::uintptr_t>(pointer));
}

// A body finds all its rows from one address. But on the host, mapped pages lie apart.
bool keep_their_distances(const void* first, const std::vector<sim::Access>& rows) {
  const std::ptrdiff_t distance = distance_to_host(first);
  return std::ranges::all_of(
      rows, [&](const sim::Access& row) { return distance_to_host(row.pointer) == distance; });
}

std::vector<sim::Access> accesses_of(const RowsJob& job, const Rows& side, sim::AccessMode mode) {
  if (side.pitch == 0) return {{side.data, job.bytes, mode}};
  std::vector<sim::Access> rows;
  for (std::size_t done = 0; done < job.bytes; done += rows.back().bytes) {
    const std::size_t column = (job.offset + done) % job.width;
    rows.push_back({side.at((job.offset + done) / job.width, job.height) + column,
                    std::min(job.width - column, job.bytes - done), mode});
  }
  return rows;
}

// Like the driver, it makes the first launch of a kernel that nobody loaded wait for the device.
void load_on_demand() {
  using namespace sim::detail;
  const Lock lock;
  const int device = current_device();
  try {
    if (!std::exchange(device_at(device).kernels_loaded, true)) synchronize_device(device);
  } catch (const Failure&) {  // the launch meets the same fault
  }
}

}  // namespace

cudaError_t load_kernels() {
  using namespace sim::detail;
  return call("cudaFuncGetAttributes", [] { device_at(current_device()).kernels_loaded = true; });
}

cudaError_t launch_fill(const FillJob& job, cudaStream_t stream) {
  load_on_demand();
  const std::size_t row_bytes = (job.width - 1) * job.stride + job.bytes;
  std::vector<sim::Access> accesses;
  for (std::size_t row = 0; row < job.count / job.width; ++row)
    accesses.push_back(sim::writes(job.rows.at(row, job.height), row_bytes));
  return sim::launch(stream, "fill", accesses, [job, accesses] {
    const auto run = [](FillJob here) {
      here.rows.data = on_host(here.rows.data);
      for (std::size_t thread = 0; thread < threads; ++thread) fill_body(here, thread, threads);
    };
    if (keep_their_distances(job.rows.data, accesses)) return run(job);
    FillJob one_row = job;
    one_row.count = job.width;
    for (std::size_t row = 0; row < accesses.size(); ++row) {
      one_row.rows.data = job.rows.at(row, job.height);
      run(one_row);
    }
  });
}

cudaError_t launch_copy(const CopyPiece* pieces, std::size_t count, cudaStream_t stream) {
  load_on_demand();
  std::vector<sim::Access> accesses{sim::reads(pieces, count * sizeof(CopyPiece))};
  for (std::size_t i = 0; i < count; ++i) {
    accesses.push_back(sim::reads(pieces[i].from, pieces[i].bytes));
    accesses.push_back(sim::writes(pieces[i].to, pieces[i].bytes));
  }
  return sim::launch(stream, "copy", std::move(accesses), [pieces, count] {
    for (std::size_t i = 0; i < count; ++i) {
      const CopyPiece here{on_host(pieces[i].from), on_host(pieces[i].to), pieces[i].bytes};
      for (std::size_t thread = 0; thread < threads; ++thread) copy_body(here, thread, threads);
    }
  });
}

cudaError_t launch_rows(const RowsJob& job, cudaStream_t stream) {
  load_on_demand();
  const std::vector<sim::Access> from = accesses_of(job, job.from, sim::AccessMode::read);
  const std::vector<sim::Access> to = accesses_of(job, job.to, sim::AccessMode::write);
  std::vector<sim::Access> both = from;
  both.insert(both.end(), to.begin(), to.end());
  return sim::launch(stream, "rows", std::move(both), [job, from, to] {
    if (keep_their_distances(from[0].pointer, from) && keep_their_distances(to[0].pointer, to)) {
      RowsJob here = job;
      here.from.data += distance_to_host(from[0].pointer);
      here.to.data += distance_to_host(to[0].pointer);
      for (std::size_t thread = 0; thread < threads; ++thread) rows_body(here, thread, threads);
      return;
    }
    std::vector<std::byte> packed(job.bytes);
    std::byte* place = packed.data();
    for (const sim::Access& row : from) place = std::copy_n(on_host(row.pointer), row.bytes, place);
    place = packed.data();
    for (const sim::Access& row : to)
      std::memcpy(on_host(row.pointer), std::exchange(place, place + row.bytes), row.bytes);
  });
}

}  // namespace gpubuf::detail
