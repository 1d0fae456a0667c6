// Managed memory: the host's span, prefetching, and when a freed block is used again.
#include <gpubuf/managed.hpp>
#include <numeric>
#include <set>

#include "lifetime/helpers.hpp"
#include "support/messages.hpp"

namespace gpubuf::test::lifetime {
namespace {

template <class Buffer>
concept HasHostSpan = requires(Buffer&& buffer) {
  host_span(std::forward<Buffer>(buffer));
};

static_assert(HasHostSpan<Owner<Managed>&> && !HasHostSpan<Owner<Managed>>);
static_assert(!HasHostSpan<SharedBuffer<int>> && !HasHostSpan<Owner<Pooled>&>);
static_assert(
    std::same_as<decltype(host_span(std::declval<const Owner<Managed>&>())), std::span<const int>>);

void require_concurrent_access() {
  int concurrent = 0;
  REQUIRE_CUDA(cudaDeviceGetAttribute(&concurrent, cudaDevAttrConcurrentManagedAccess, 0));
  if (concurrent == 0) SKIP("the device has no concurrent managed access");
}

int last_prefetch(const Owner<Managed>& buffer) {
  int location = 0;
  REQUIRE_CUDA(cudaMemRangeGetAttribute(&location, sizeof location,
                                        cudaMemRangeAttributeLastPrefetchLocation, buffer.data(),
                                        buffer.size_bytes()));
  return location;
}

}  // namespace

TEST_CASE("the host and the device see each other's writes to a managed buffer", "[managed]") {
  const Stream stream = Stream::create();
  const std::size_t n = 100'000;

  DeviceBuffer<int, Owning, Managed> x(n, stream);
  const std::span<int> elements = host_span(x);
  std::iota(elements.begin(), elements.end(), 0);
  prefetch_async(x, stream);
  fill_async(x.subview(0, 10), -1, stream);
  prefetch_to_host_async(x, stream);
  stream.synchronize();  // before the host looks again

  CHECK(all_are(elements.first(10), -1));
  CHECK(read_value(x, n - 1, stream) == static_cast<int>(n - 1));
  CHECK(host_span(x.subview(10, 5)).front() == 10);
  const SharedBuffer<int> slice = std::move(x).share().slice(20);
  CHECK(host_span(slice).data() == &elements[20]);
  CHECK(host_span(slice).size() == n - 20);
}

TEST_CASE("a prefetch names the stream's device or the host, and is left out of a capture",
          "[managed]") {
  require_concurrent_access();
  const Stream stream = Stream::create();
  const Owner<Managed> buffer(mib, stream);
  prefetch_async(buffer, stream);
  stream.synchronize();
  CHECK(last_prefetch(buffer) == stream.device());
  prefetch_to_host_async(buffer.view(), stream);
  stream.synchronize();
  CHECK(last_prefetch(buffer) == cudaCpuDeviceId);
  Graph(stream, [&] { prefetch_async(buffer, stream); }).launch(stream);
  stream.synchronize();
  CHECK(last_prefetch(buffer) == cudaCpuDeviceId);
}

TEST_CASE("a span or a prefetch needs a living view of managed memory", "[managed]") {
  const Stream stream = Stream::create();
  const DeviceBuffer<int> pooled(25, stream);
  CHECK_REFUSED(std::invalid_argument, Mentions("not managed", 100), host_span(pooled.view()));
  CHECK_REFUSED(std::invalid_argument, Mentions("not managed", 100),
                prefetch_async(pooled, stream));
  Owner<Managed> buffer(10, stream);
  const auto view = buffer.view();
  buffer.reset();
  CHECK_REFUSED(std::invalid_argument, Mentions("ended"), host_span(view));
  CHECK_REFUSED(std::invalid_argument, Mentions("ended"), prefetch_to_host_async(view, stream));
  prefetch_async(buffer, stream);
  CHECK(host_span(buffer).empty());
}

TEST_CASE("the host may write a new managed buffer while the GPU has work on a freed one",
          "[managed][lifetime]") {
  require_concurrent_access();
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  const Stream& user = GENERATE(false, true) ? home : other;
  Owner<Managed> buffer = filled(original, home, Managed());
  home.synchronize();
  PinnedVector<int> seen(count);
  const void* const data = buffer.data();

  Hold hold(user);
  const bool prefetches = GENERATE(false, true) && simulated();  // on a GPU, that may block
  prefetches ? prefetch_async(buffer, user) : copy_async(buffer, seen, user);
  buffer.reset();
  Owner<Managed> next(count, home);
  CHECK(next.data() != data);
  std::ranges::fill(host_span(next), marker);
  hold.release();
  user.synchronize();
  CHECK((prefetches || all_are(seen, original)));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("freed managed blocks are used again, and are gone after drain", "[managed]") {
  const Stream stream = Stream::create();
  drain();
  std::set<const void*> blocks;
  for (int round = 0; round < 100; ++round)
    blocks.insert(DeviceBuffer<std::byte, Owning, Managed>(mib, stream).data());
  CHECK(blocks.size() <= 33);
  drain();
  for (const void* const block : blocks) {
    cudaPointerAttributes attributes{};
    REQUIRE_CUDA(cudaPointerGetAttributes(&attributes, block));
    CHECK(attributes.type == cudaMemoryTypeUnregistered);
  }
}

TEST_CASE("threads that churn managed buffers never get one another's", "[managed]") {
  require_concurrent_access();
  const auto churn = [](int id) {
    const Stream stream = Stream::create();
    bool intact = true;
    for (int round = 0; round < 100; ++round) {
      Owner<Managed> buffer(count, stream);
      std::ranges::fill(host_span(buffer), id);
      intact = all_are(to_host(buffer, stream), id) && intact;
      fill_async(buffer, -1, stream);
    }
    return intact;
  };
  std::vector<std::future<bool>> threads;
  for (int id = 0; id < 4; ++id) threads.push_back(std::async(std::launch::async, churn, id));
  for (auto& thread : threads) CHECK(thread.get());
  drain();
}

}  // namespace gpubuf::test::lifetime
