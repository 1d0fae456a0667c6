// launch, with stand-ins for its kernels.
#include <gpubuf/pitched.hpp>
#include <gpubuf/sim.hpp>

#include <optional>
#include "lifetime/helpers.hpp"
#include "support/messages.hpp"

namespace gpubuf::test::lifetime {
namespace {

// Only their addresses and their parameters matter.
void add(DeviceView<const int>, DeviceView<int>, int) {}
template <class... Parameters>
void kernel(Parameters...) {}

void stand_in_for_add() {
  sim::stand_in(
      add, [](const sim::KernelLaunch& how, DeviceView<const int> x, DeviceView<int> y, int term) {
        const auto body = [=] {
          const auto* from = static_cast<const int*>(sim::host_address(x.data()));
          auto* to = static_cast<int*>(sim::host_address(y.data()));
          for (std::size_t i = 0; i < y.size(); ++i) to[i] = from[i] + term;
        };
        return sim::launch(
            how.stream, "add",
            {sim::reads(x.data(), x.size_bytes()), sim::writes(y.data(), y.size_bytes())}, body);
      });
}

TEST_CASE("launch gives a buffer to each kind of parameter") {
  const Stream stream = Stream::create();
  DeviceBuffer<int> x(10, stream);
  const SharedBuffer<int> shared = DeviceBuffer<int>(5, stream).share();
  PitchedBuffer<int, 2> image({2, 3}, stream);
  const auto each = kernel<int*, const void*, DevicePointer<const int>, DeviceView<int>,
                           PitchedView<const int, 2>, cudaPitchedPtr, float, int, char*>;
  int calls = 0;
  sim::stand_in(each, [&](const sim::KernelLaunch& how, int* a, const void* b, auto c, auto d,
                          auto e, auto f, float g, int h, char* i) {
    CHECK((how.grid.x == 10 && how.block.y == 4 && how.shared_bytes == 64));
    CHECK(how.stream == stream.get());
    CHECK((a == x.data() && b == x.data() + 1 && c.get() == x.data() && d.size() == 5));
    CHECK((e.extent(1) == 3 && f.ptr == image.data() && g == 2.0f && h == 10 && i == nullptr));
    ++calls;
    return cudaSuccess;
  });
  int shared_bytes = 64;
  launch(each, {x.size(), dim3(8, 4), shared_bytes}, stream, x, x.subview(1), std::as_const(x),
         shared, image, image, 2.0, x.size(), nullptr);
  sim::stand_in(kernel<>, [&](const sim::KernelLaunch&) { return ++calls, cudaSuccess; });
  launch(kernel<>, {1, 1}, stream);
  CHECK(calls == 2);
}

TEMPLATE_LIST_TEST_CASE("a launch protects its buffers on another stream and in a graph", "",
                        NonBlockingPolicies) {
  stand_in_for_add();
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  const auto policy = make_policy<TestType>();
  auto x = filled(original, home, policy);
  auto y = filled(0, other, policy);
  const auto run = [&] { launch(add, {1, 1}, other, x, y, 1); };
  std::optional<Graph> graph;
  const bool captures = GENERATE(false, true);
  if (captures) graph.emplace(other, run);
  Hold hold(other);
  captures ? graph->launch(other) : run();
  x.reset();
  const auto next = filled(marker, home, policy);
  let_run(home);
  hold.release();
  CHECK(all_are(to_host(y, other), original + 1));
}

TEST_CASE("a graph keeps the buffers of a launch on their own home") {
  stand_in_for_add();
  const Stream stream = Stream::create();
  const Pooled pool = DevicePool();
  auto x = filled(original, stream, pool);
  auto y = filled(0, stream, pool);
  const Graph graph(stream, [&] { launch(add, {1, 1}, stream, x, y, 1); });
  x.reset();
  const auto next = filled(marker, stream, pool);
  graph.launch(stream);
  CHECK(all_are(to_host(y, stream), original + 1));
}

TEST_CASE("a launch at home records no event, and a bad one throws") {
  stand_in_for_add();
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = Backing::virtual_memory});
  auto x = filled(original, stream, Pooled(pool));
  const auto events = sim::call_count("cudaEventRecord");
  launch(add, {1, 1}, stream, x, x, 1);
  CHECK(sim::call_count("cudaEventRecord") == events);

  CHECK_REFUSED(CudaError, Mentions("cudaLaunchKernel", 2048),
                launch(add, {1, 2048}, stream, x, x, 1));
  REQUIRE_CUDA(cudaGetLastError());
  pool.sleep();
  CHECK_REFUSED(std::invalid_argument, Mentions("asleep"), launch(add, {1, 1}, stream, x, x, 1));
  pool.wake();
  const DeviceView<int> view = x;
  x.resize(1);
  CHECK_REFUSED(std::invalid_argument, Mentions("ended"), launch(add, {1, 1}, stream, view, x, 1));
  CHECK(read_value(x, 0, stream) == original + 1);
}

TEST_CASE("a kernel works on pinned memory in place, which may be dropped under it") {
  stand_in_for_add();
  const Stream stream = Stream::create();
  const PinnedPool pool;
  PinnedVector<int> output(count, 0, pool);
  DeviceView<const int> view;
  Hold hold(stream);
  {
    const PinnedVector<int> input(count, original, pool);
    view = mapped_view(input);
    launch(add, {1, 1}, stream, view, mapped_view(output), 1);
  }
  const PinnedVector<int> next(count, marker, pool);
  hold.release();
  stream.synchronize();
  CHECK(all_are(output, original + 1));
  CHECK_REFUSED(std::invalid_argument, Mentions("ended"), to_host(view, stream));
}

TEST_CASE("mapped_view takes outside pinned memory, and names what is pageable") {
  const Stream stream = Stream::create();
  std::vector<int> pageable(count);
  CHECK_REFUSED(std::invalid_argument, Mentions("PinnedVector", count * 4), mapped_view(pageable));
  CHECK(mapped_view(std::span(pageable).first(0)).empty());
  void* data = nullptr;
  REQUIRE_CUDA(cudaMallocHost(&data, 40));
  const std::shared_ptr<void> owner(data, cudaFreeHost);
  const std::span outside(static_cast<int*>(data), 10);
  fill_async(mapped_view(outside), original, stream);
  stream.synchronize();
  CHECK(all_are(outside, original));
}

}  // namespace
}  // namespace gpubuf::test::lifetime
