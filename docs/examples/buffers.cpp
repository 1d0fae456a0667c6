// The snippets of the manual's pages on buffers, pools and copies.
#include <cstdio>
#include <cstring>
#include <gpubuf/gpubuf.hpp>
#include <span>
#include <vector>

using namespace gpubuf;

namespace {

struct Counted {
  std::size_t* live_bytes;

  void* allocate(std::size_t bytes, const Stream& stream) const {
    void* const data = MallocAsync{}.allocate(bytes, stream);
    *live_bytes += bytes;
    return data;
  }
  void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept {
    MallocAsync{}.deallocate(data, bytes, stream);
    *live_bytes -= bytes;
  }
};

bool policies(const Stream& stream, std::size_t n) {
  DeviceBuffer<float, Owning> owner(n, stream);                    // frees it, in stream order
  DeviceBuffer<float, Borrowed> view = owner.subview(0, n / 2);    // DeviceView: frees nothing
  DeviceBuffer<float, Foreign> shared = std::move(owner).share();  // SharedBuffer: counted
  DeviceBuffer<float, Owning, Malloc> plain(n, stream);            // cudaMalloc, not the pool

  std::size_t live_bytes = 0;
  DeviceBuffer<float, Owning, Counted> counted(n, stream, Counted{&live_bytes});

  return live_bytes == plain.size_bytes() && shared.size() == 2 * view.size();
}

bool pools(const Stream& stream, std::size_t n) {
  const DevicePool pool({.max_bytes = 4ULL << 30, .initial_bytes = 64 << 20});
  DeviceBuffer<float> x(n, stream, pool);
  const PoolStats stats = pool.stats();
  x.reset();
  stream.synchronize();
  pool.trim();

  return stats.live_bytes == n * sizeof(float) && pool.stats().reserved_bytes == 0;
}

bool pinned(const Stream& stream, std::size_t n) {
  DeviceBuffer<float> x(n, stream);
  {
    PinnedVector<float> host(n, 1.0f);
    cudaMemcpyAsync(x.data(), host.data(), x.size_bytes(), cudaMemcpyDefault, stream);
  }  // safe: the block is not reused before the copy has run
  {
    const PinnedPool pool({.max_bytes = 1 << 30, .all_uses_announced = true});
    const auto zeros = PinnedBuffer<float>::zeroed(1, pool);
    use_on(zeros, stream);  // the pool cannot see the next line
    cudaMemcpyAsync(x.data(), zeros.data(), zeros.size_bytes(), cudaMemcpyDefault, stream);
  }
  const std::vector<float> source(n, 2.0f);
  PinnedVector<float> pinned;
  pinned.resize(source.size());
  std::memcpy(pinned.data(), source.data(), source.size() * sizeof(float));

  return pinned.back() == 2.0f && read_value(x, 0, stream) == 0.0f &&
         read_value(x, 1, stream) == 1.0f;
}

bool batches(const Stream& stream) {
  const std::vector<std::vector<float>> rows(100, std::vector<float>(64, 3.0f));
  DeviceBuffer<float> table(rows.size() * 64, stream);

  CopyBatch batch;
  for (std::size_t i = 0; i < rows.size(); ++i) batch.add(rows[i], table.subview(i * 64, 64));
  batch.submit(stream);

  return to_host(table, stream) == std::vector<float>(table.size(), 3.0f);
}

}  // namespace

int main() {
  set_staging_options({.max_bytes = 64 << 20, .max_threads = 4});

  const Stream stream = Stream::create();
  constexpr std::size_t n = 1000;
  const bool ok = policies(stream, n) && pools(stream, n) && pinned(stream, n) && batches(stream);
  std::puts(ok ? "ok" : "WRONG");
  return ok ? 0 : 1;
}
