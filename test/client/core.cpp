#include <gpubuf/gpubuf.hpp>
#include <gpubuf/pitched.hpp>
#include <memory>
#include <span>
#include <vector>

#include "client.hpp"

static_assert(GPUBUF_VERSION >= 100 && GPUBUF_VERSION == GPUBUF_VERSION_MAJOR * 10000 +
                                                             GPUBUF_VERSION_MINOR * 100 +
                                                             GPUBUF_VERSION_PATCH);

using namespace gpubuf;

namespace {

struct OwnPolicy {
  void* allocate(std::size_t bytes, const Stream& stream) {
    return Pooled().allocate(bytes, stream);
  }
  void deallocate(void* data, std::size_t bytes, const Stream& stream) noexcept {
    Pooled().deallocate(data, bytes, stream);
  }
};

static_assert(AllocationPolicy<OwnPolicy> && OwnershipPolicy<Owning>);
struct Node {
  DevicePointer<Node> next = nullptr;
};

static_assert(Node().next == nullptr);
static_assert(MallocAsync::makes_graph_nodes);
static_assert(std::same_as<DeviceView<int>, DeviceBuffer<int, Borrowed, NoDealloc>>);
static_assert(std::same_as<SharedBuffer<int>, DeviceBuffer<int, Foreign, NoDealloc>>);
static_assert(std::same_as<DeviceView<const int>::element_type, const int>);
static_assert(std::same_as<DeviceView<const int>::value_type, PinnedBuffer<int>::value_type>);
static_assert(std::same_as<HostVector<int>::allocator_type, HostAllocator<int>>);
static_assert(DeviceRange<DeviceView<int>>);
static_assert(DeviceAllocation<DeviceBuffer<int>>);

void use_streams() {
  Stream created = Stream::create(StreamOptions{.device = current_device, .priority = -1});
  cudaStream_t raw = nullptr;
  EXPECT(cudaStreamCreate(&raw) == cudaSuccess);
  Stream adopted = Stream::adopt(raw);
  const Stream unowned = raw;
  const cudaStream_t handle = adopted;
  EXPECT(handle == unowned.get() && unowned == adopted && adopted.device() == 0);
  created.swap(adopted);
  swap(created, adopted);

  const Event event = created.record();
  Stream::legacy().wait(event);
  Stream::per_thread().wait(created);
  event.synchronize();
  created.synchronize();
  EXPECT(event.ready() && event.get() != nullptr);
}

void use_errors(const Stream& stream) {
  const ErrorHandler previous = set_error_handler([](const std::exception&) { EXPECT(false); });
  const CudaError error(cudaErrorInvalidValue, "call", "context");
  EXPECT(error.code() == cudaErrorInvalidValue && error.call() != nullptr);
  try {
    const DeviceBuffer<char> refused(2 << 20, stream, DevicePool({.max_bytes = 1 << 20}));
    EXPECT(false);
  } catch (const OutOfMemory& full) {
    EXPECT(full.requested_bytes() == 2 << 20 && full.what() != nullptr);
  }
  set_error_handler(previous);
}

void use_device_pools(const Stream& stream) {
  const DevicePool pool(DevicePoolOptions{.max_bytes = 64 << 20,
                                          .initial_bytes = 2 << 20,
                                          .max_idle_bytes = unlimited,
                                          .device = 0,
                                          .peer_access = false,
                                          .backing = Backing::automatic});
  EXPECT(pool.backing() == Backing::virtual_memory || pool.backing() == Backing::slabs);
  EXPECT(pool.device() == 0 && pool != DevicePool::default_pool(0) && pool != DevicePool());
  EXPECT(*Pooled(pool).pool() == pool && MallocAsync(cudaMemPool_t{}).pool() == nullptr);
  pool.deallocate(pool.allocate(100, stream, 512), 100, stream);

  const PoolStats stats = pool.stats();
  EXPECT(stats.live_bytes == 0 && stats.peak_live_bytes == 100 && stats.live_blocks == 0);
  EXPECT(stats.reserved_bytes <= stats.peak_reserved_bytes && stats.allocations == stats.frees);
  EXPECT(stats.largest_free_block <= stats.max_bytes && stats != PoolStats());
  pool.reset_peaks();
  pool.trim(2 << 20);
  pool.trim();
}

void use_pinned_memory(const Stream& stream) {
  const PinnedPool pool(PinnedPoolOptions{.max_bytes = default_pinned_limit()});
  pool.deallocate(pool.allocate(100, 512));
  const PinnedAllocator<int> allocator(pool);
  EXPECT(allocator.pool() != PinnedPool::default_pool() && allocator != PinnedAllocator<char>());
  allocator.deallocate(allocator.allocate(1), 1);
  const PinnedVector<int> vector({1, 2, 3}, allocator);
  use_on(vector, stream);
  done_on(vector, stream);

  auto first = PinnedBuffer<int>::from(vector, pool);
  auto second = PinnedBuffer<int>::zeroed(2);
  first.swap(second);
  swap(first, second);
  EXPECT(first[2] == 3 && first.begin() == first.data() && first.end() - first.begin() == 3);
  second = PinnedBuffer<int>::uninitialized(4, pool);
  EXPECT(second.size() == 4 && second.size_bytes() == 16);
  second.reset();
  EXPECT(PinnedBuffer<float>::from({1.0f, 2.0f})[1] == 2.0f);
  EXPECT(second.empty() && pool.stats().live_bytes == 24);
  pool.reset_peaks();
  pool.trim(1 << 20);
}

template <DeviceRange Buffer>
void use_common_members(Buffer& buffer, const Stream& stream) {
  EXPECT(buffer.size() == 4 && buffer.size_bytes() == 16 && !buffer.empty() &&
         buffer.device() == 0);
  const DeviceView<const int> view = buffer.view();
  EXPECT(buffer.subview(1).data() == view.subview(1, 2).data());
  const DevicePointer<int> pointer = buffer.device_pointer();
  EXPECT(pointer && DevicePointer<int>::from_address(pointer.address()) == pointer);
  DeviceView<int> whole = buffer.view();
  DeviceView<int> part = buffer.subview(1);
  whole.swap(part);
  swap(whole, part);
  EXPECT(whole.size() == 4 && foreign(std::make_shared<int>(), pointer, 4, stream).size() == 4);
  const RawView raw = buffer.raw_view();
  EXPECT(raw.data == pointer.get() && raw.size_bytes == 16);
  buffer.use_on(stream);
  buffer.done_on(stream);
}

template <AllocationPolicy Policy>
void use_owner(const Stream& stream) {
  DeviceBuffer<int, Owning, Policy> owner(2, stream);
  owner.resize(4);
  use_common_members(owner, stream);
  DeviceBuffer<int, Owning, Policy> other(1, owner.stream(), owner.policy());
  owner.swap(other);
  swap(owner, other);
  other.reset();
  EXPECT(owner.clone().template reinterpret_as<std::byte>().size() == 16);
  if constexpr (!std::same_as<Policy, Pooled>) {
    owner = decltype(owner)::adopt(owner.release(), 4, stream);
  }
  EXPECT(std::move(owner).share().size() == 4);
}

void use_views_and_shared_buffers(const Stream& stream) {
  const auto owner = std::make_shared<DeviceBuffer<int>>(4, stream);
  void* const untyped = owner->data();
  DeviceView<int> view = borrow(owner->data(), 4);
  use_common_members(view, stream);
  EXPECT(borrow<int>(untyped, 4, 0).data() == borrow(view.device_pointer(), 4).data());
  EXPECT(view.reinterpret_as<char>().size() == 16);

  SharedBuffer<int> shared = foreign(owner, owner->data(), 4, stream);
  SharedBuffer<int> other = foreign<int>(owner, stream);
  use_common_members(shared, shared.stream());
  shared.swap(other);
  swap(shared, other);
  other.reset();
  const SharedBuffer<const int> tail = foreign<int>(owner, untyped, 4, stream).slice(1);
  EXPECT(tail.slice(1, 2).reinterpret_as<const char>().size() == 8);
}

void use_capacity(const Stream& stream) {
  auto x = DeviceBuffer<int>::filled(2, 7, stream);
  x.reserve(8);
  append(x, DeviceBuffer<int>::zeroed(1, stream), stream);
  EXPECT(x.capacity() >= 8 && to_host(x, stream) == std::vector{7, 7, 0});
  x.set_stream(Stream::create());
  x.clear();
  x.shrink_to_fit();
  PinnedVector<int> pinned{1, 2};
  EXPECT(x.empty() && mapped_view(pinned).size() == 2);
  EXPECT(read_value(to_device_async(pinned, stream), 1, stream) == 2);
}

void use_pitched(const Stream& stream) {
  PitchedBuffer<int, 2> image({3, 5}, stream);
  EXPECT(image.extent(0) == 3 && image.pitch_bytes() == image.pitched_ptr().pitch);
  const PitchedView<int, 2> tile = image.subview({1, 1}, {2, 2});
  fill_async(tile, 4, stream);
  EXPECT(to_host(tile, stream) == std::vector{4, 4, 4, 4});
}

void use_transfers(const Stream& stream) {
  const StagingOptions previous = staging_options();
  set_staging_options({.enabled = true, .max_bytes = 8 << 20, .max_threads = 2});
  std::vector<int> host{1, 2, 3, 4};
  DeviceBuffer<int> x = to_device(host, stream, DevicePool::default_pool());
  auto y = to_device(host, stream, MallocAsync());
  fill_bytes_async(y, 0, stream);
  fill_bytes_async(y.subview(3), std::byte{0}, stream);
  fill_async(y.subview(1, 1), 9, stream);
  copy_2d_async(x, 1, y, 2, 1, 2, stream);
  copy_async(y, x, stream);
  copy_sync(x, host, stream);
  EXPECT(host == std::vector{1, 9, 2, 0} && read_value(x, 1, stream) == 9);

  DeviceBuffer<int> z = to_device(std::vector<int>(4), stream);
  CopyBatch batch;
  batch.reserve(1);
  batch.add(host, z);
  batch.submit(stream);
  const HostVector<int> back = to_host(z, stream);
  EXPECT(back == host && batch.size() == 1);
  batch.clear();
  EXPECT(batch.empty() && staging_stats().reserved_bytes <= 8 << 20);
  set_staging_options(previous);
}

}  // namespace

void client::use_core() {
  const Stream stream = Stream::create();
  use_streams();
  use_errors(stream);
  use_device_pools(stream);
  use_pinned_memory(stream);
  use_owner<Pooled>(stream);
  use_owner<MallocAsync>(stream);
  use_owner<Malloc>(stream);
  use_owner<OwnPolicy>(stream);
  use_views_and_shared_buffers(stream);
  use_capacity(stream);
  use_pitched(stream);
  use_transfers(stream);
  drain();
}
