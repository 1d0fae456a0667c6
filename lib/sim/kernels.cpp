// The library's kernels as host loops.
#include "cuda/kernels.hpp"

#include <algorithm>
#include <gpubuf/sim.hpp>
#include <utility>
#include <vector>

#include "device.hpp"
#include "stream.hpp"

namespace gpubuf::detail {
namespace {

// More than one, so that a body's striding is exercised too.
constexpr std::size_t threads = 3;

std::byte* on_host(const void* pointer) {
  return static_cast<std::byte*>(sim::host_address(pointer));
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
  const std::size_t extent = (job.count - 1) * job.stride + job.bytes;
  return sim::launch(stream, "fill", {sim::writes(job.data, extent)}, [job] {
    FillJob here = job;
    here.data = on_host(job.data);
    for (std::size_t thread = 0; thread < threads; ++thread) fill_body(here, thread, threads);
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
  const auto on_packed = job.fills_rows ? sim::reads : sim::writes;
  const auto on_rows = job.fills_rows ? sim::writes : sim::reads;
  const std::size_t words = (job.bytes - 1) / sizeof(Word16) + 1;
  std::vector<sim::Access> accesses{on_packed(job.packed, words * sizeof(Word16))};
  for (std::size_t done = 0, row = 0; done < job.bytes; done += accesses.back().bytes, ++row) {
    const std::size_t column = row == 0 ? job.column : 0;
    accesses.push_back(on_rows(job.row + row * job.pitch + column,
                               std::min(job.width - column, job.bytes - done)));
  }
  return sim::launch(stream, "rows", std::move(accesses), [job] {
    RowsJob here = job;
    here.row = on_host(job.row);
    for (std::size_t thread = 0; thread < threads; ++thread) rows_body(here, thread, threads);
  });
}

}  // namespace gpubuf::detail
