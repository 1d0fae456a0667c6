#include <sys/socket.h>

#include <algorithm>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/graph.hpp>
#include <gpubuf/growable.hpp>
#include <gpubuf/label.hpp>
#include <gpubuf/managed.hpp>
#include <gpubuf/shareable.hpp>
#include <gpubuf/snapshot.hpp>
#include <gpubuf/snapshot_data.hpp>
#include <span>
#include <utility>
#include <vector>

#include <gpubuf/pitched.hpp>
#include "client.hpp"

static_assert(GPUBUF_VERSION >= 200);

using namespace gpubuf;

namespace {

constexpr std::size_t mib = 1 << 20;

struct OwnCopy {
  OwnCopy(const OwnCopy& other) : value(other.value) {}
  int value;
};

/// Every block has 1 MiB.
struct Roomy {
  static void* allocate(std::size_t, const Stream& stream) {
    return Pooled().allocate(mib, stream);
  }
  static void deallocate(void* data, std::size_t, const Stream& stream) noexcept {
    Pooled().deallocate(data, mib, stream);
  }
  static bool try_resize(void*, std::size_t, std::size_t new_bytes, const Stream&) {
    return new_bytes <= mib;
  }
};

}  // namespace

template <>
inline constexpr bool gpubuf::is_device_copyable<OwnCopy> = true;

static_assert(is_device_copyable<std::pair<int, OwnCopy>> && !is_device_copyable<std::string>);
static_assert(sizeof(DeviceView<const OwnCopy>::value_type) == sizeof(int));
static_assert(AllocationPolicy<Growable> && AllocationPolicy<Managed> &&
              AllocationPolicy<Shareable>);

namespace {

void use_by_word() {
  const Stream apart = Stream::create({.non_blocking = true});
  const PinnedPool pinned({.all_uses_announced = true});
  const PinnedVector<int> source(4, 7, pinned);
  const DevicePool pool;
  void* const bare = pool.allocate(4 * sizeof(int));
  copy_async(source, borrow<int>(bare, 4), apart);
  EXPECT(read_value(borrow<int>(bare, 4), 3, apart) == 7);
  pool.deallocate(bare);

  std::vector<int> rows(6);
  const auto image = PitchedBuffer<int, 2>({2, 2}, apart);
  copy_sync(image, PitchedSpan<int, 2>(rows, {2, 2}, 3 * sizeof(int)), apart);
  EXPECT(rows[2] == 0 && pool.stats().live_bytes == 0);
}

void use_graphs(const Stream& s) {
  const DevicePool pool;
  DeviceBuffer<int> input(4, s);
  DeviceBuffer<int> output(4, s);
  const auto body = [&] {
    DeviceBuffer<int> temporary(4, s, pool);
    copy_async(input, temporary, s);
    copy_async(temporary, output, s);
  };
  const GraphMemory memory;
  const Graph step = Graph::capture(s, body);
  const Graph small = Graph::capture(s, memory, body);
  EXPECT(step && step.get() != nullptr && step.graph() != nullptr && !Graph());
  EXPECT(memory != GraphMemory() && pool.stats().graph_bytes != 0);

  const Stream t = Stream::create();
  int value = 0;
  for (const Graph& graph : {step, small}) {
    fill_async(input, ++value, t);
    graph.launch(t);
    EXPECT(read_value(output, 3, t) == value);
  }

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  EXPECT(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal) == cudaSuccess);
  memory.attach(s);
  body();
  EXPECT(cudaStreamEndCapture(s, &graph) == cudaSuccess);
  EXPECT(cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess);
  fill_async(input, 9, s);
  EXPECT(cudaGraphLaunch(executable, s) == cudaSuccess && read_value(output, 0, s) == 9);
  EXPECT(cudaGraphExecDestroy(executable) == cudaSuccess && cudaGraphDestroy(graph) == cudaSuccess);
}

void use_growth(const Stream& s) {
  const DevicePool pool({.backing = Backing::virtual_memory});
  DeviceBuffer<float, Owning, Growable> kv(0, s, Growable{.max_bytes = 40ull << 30, .pool = pool});
  const float* const address = kv.data();
  append(kv, std::vector{1.0f, 2.0f}, s);
  kv.resize(mib);
  append(kv, kv.subview(0, 2), s);
  EXPECT(kv.data() == address && kv.size() == mib + 2 && read_value(kv, mib + 1, s) == 2.0f);

  pool.sleep();
  EXPECT(pool.asleep() && pool.stats().reserved_bytes == 0);
  pool.wake();
  EXPECT(!pool.asleep() && read_value(kv, 0, s) == 1.0f);
  pool.sleep({.keep_contents = false});
  pool.sleep(DevicePool::SleepOptions());
  EXPECT(snapshot(pool).asleep);
  pool.wake();

  DeviceBuffer<char, Owning, Roomy> roomy(1, s);
  const char* const first = roomy.data();
  roomy.resize(mib);
  EXPECT(roomy.data() == first);

  const Pooled pooled(pool);
  void* const block = pooled.allocate(4096, s);
  EXPECT(pooled.try_resize(block, 4096, 1024, s));
  pooled.deallocate(block, 1024, s);
}

void use_managed(const Stream& s) {
  DeviceBuffer<float, Owning, Managed> m(4, s);
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);  // for a device without concurrent access
  const std::span<float> h = host_span(m);
  std::ranges::fill(h, 1.0f);
  prefetch_async(m, s);
  fill_async(m.subview(2), 2.0f, s);
  prefetch_to_host_async(m, s);
  s.synchronize();
  EXPECT(host_span(std::as_const(m))[1] == 1.0f && host_span(m.subview(2))[0] == 2.0f);
  const SharedBuffer<float> shared = std::move(m).share();
  EXPECT(host_span(shared).size() == 4);
}

void use_sharing(const Stream& s) {
  DeviceBuffer<float, Owning, Shareable> x(4, s, Shareable{.peer_access = false});
  fill_async(x, 3.0f, s);
  s.synchronize();
  ExportedMemory e = export_memory(x);
  EXPECT(e.fd() >= 0 && e.size_bytes() == 16 && ExportedMemory().fd() == -1);

  int sockets[2];
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
  send_memory(sockets[0], ExportedMemory(e.release(), 16));
  const ExportedMemory r = receive_memory(sockets[1]);
  for (const int socket : sockets) close(socket);
  x.reset();
  const SharedBuffer<float> y = import_memory<float>(r, s);
  EXPECT(y.size() == 4 && read_value(y, 3, s) == 3.0f);
}

void use_snapshots(const Stream& s) {
  const DebugOptions previous = set_debug({.history = true, .snapshot = ""});
  const DevicePool pool;
  const Label outer("decode");
  const Label label("kv cache");
  EXPECT(Label::current() == "decode/kv cache" && Label::max_path_bytes >= 1024);
  const DeviceBuffer<char> x(1000, s, pool);
  const Snapshot now = snapshot(pool);
  set_debug(previous);
  EXPECT(now.device == s.device() && now.stats.live_bytes == 1000 && now.dropped_events == 0);

  const Snapshot::Holder& holder = now.holders.at(0);
  EXPECT(now.labels.at(holder.label) == "decode/kv cache" && holder.bytes == 1000);
  const Snapshot::Block& block = now.blocks.at(0);
  EXPECT(block.address == reinterpret_cast<std::uintptr_t>(x.data()) && block.bytes == 1000);
  EXPECT(block.stream == reinterpret_cast<std::uintptr_t>(s.get()) && !block.in_graph);
  EXPECT(block.label == holder.label && holder.blocks == 1);
  const Snapshot::Page& page = now.pages.at(0);
  EXPECT(page.address <= block.address && page.size >= block.size);
  const Snapshot::Split& split = now.split;
  EXPECT(split.live_bytes == block.size && holder.stranded_bytes == split.stranded_bytes);
  const Snapshot::Event& event = now.history.at(0);
  EXPECT(event.time_ns <= 0 && event.address == block.address && event.bytes == 1000);
  EXPECT(event.stream == block.stream && event.label == block.label && !event.is_free);

  using enum Snapshot::State;
  const auto free_bytes = [&](Snapshot::State state) {
    std::size_t sum = 0;
    for (const Snapshot::FreeRange& range : now.free_ranges) {
      if (range.state == state && range.address != block.address) sum += range.size;
    }
    return sum;
  };
  EXPECT(free_bytes(graph) == split.graph_bytes && free_bytes(waiting) == split.waiting_bytes);
  EXPECT(free_bytes(idle) == split.idle_bytes && free_bytes(stranded) == split.stranded_bytes);

  const std::string json = to_json(now), html = to_html(now);
  EXPECT(json.find("kv cache") != json.npos && html.find("kv cache") != html.npos);
  static_assert(snapshot_json_version >= 1);
  EXPECT(now.refused_bytes == 0);
}

void use_handlers(const Stream& s) {
  const DevicePool pool({.max_bytes = 64 * mib});
  DeviceBuffer<char> cached(40 * mib, s, pool);
  on_out_of_memory(pool, [&](std::size_t bytes) {
    cached.reset();
    return bytes == 48 * mib;
  });
  const DeviceBuffer<char> wanted(48 * mib, s, pool);
  const OutOfMemoryHandler previous = on_out_of_memory(pool, {});
  EXPECT(cached.empty() && previous);

  const PinnedPool pinned({.inherit_on_fork = false});
  const auto host = PinnedBuffer<char>::zeroed(10, pinned);
  EXPECT(!on_out_of_memory(pinned, {}) && snapshot(pinned).holders.at(0).bytes == 10);
}

}  // namespace

void client::use_memory() {
  const Stream stream = Stream::create();
  use_by_word();
  use_graphs(stream);
  use_growth(stream);
  use_managed(stream);
  use_sharing(stream);
  use_snapshots(stream);
  use_handlers(stream);
  drain();
}
