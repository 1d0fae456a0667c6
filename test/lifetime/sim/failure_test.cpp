// Fails each CUDA call and each host allocation of each public operation in turn.
#include <cstdlib>
#include <filesystem>
#include <gpubuf/graph.hpp>
#include <gpubuf/growable.hpp>
#include <gpubuf/pitched.hpp>
#include <gpubuf/safetensors.hpp>
#include <gpubuf/sim.hpp>
#include <gpubuf/snapshot.hpp>
#include <gpubuf/transfer.hpp>
#include <optional>

#include "file/scratch_file.hpp"
#include "lifetime/helpers.hpp"
#include "support/errors.hpp"

namespace {

thread_local std::uint64_t allocations_until_failure = 0;

void* allocate_or_fail(std::size_t bytes, std::size_t alignment) {
  if (allocations_until_failure != 0 && !gpubuf::sim::inside_call() &&
      --allocations_until_failure == 0) {
    throw std::bad_alloc();
  }
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)), bytes) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

void* operator new(std::size_t bytes) { return allocate_or_fail(bytes, 1); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate_or_fail(bytes, static_cast<std::size_t>(alignment));
}
// A sanitizer has its own version of every form, so this one would not reach ours.
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept try {
  return allocate_or_fail(bytes, 1);
} catch (const std::bad_alloc&) {
  return nullptr;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }

namespace gpubuf::test::lifetime {
namespace {

enum class Fault { cuda_call, host_allocation };

std::uint64_t host_faults_fired = 0;

void check_host_faults_fired() { CHECK(std::exchange(host_faults_fired, 0) >= 20); }

constexpr std::size_t staged_count = mib / sizeof(int);

// An operation may write to `scratch` and to the host ranges, and may drop `doomed`. A download of
// both `kept` and `doomed` is pending on the other stream.
template <AllocationPolicy Policy>
struct Scene {
  Scene() {
    other.wait(home);
    copy_async(kept, seen_of_kept, other);
    copy_async(doomed, seen_of_doomed, other);
  }

  void check_intact() {
    const auto next = filled(marker, home, policy);
    home.synchronize();
    other.synchronize();
    Stream(raw).synchronize();
    REQUIRE(all_are(to_host(kept.subview(0, count), home), original));
    REQUIRE(all_are(seen_of_kept, original));
    REQUIRE(all_are(seen_of_doomed, original));
  }

  RawStream raw;
  RawStream spare;
  Stream home = Stream::create();
  Stream other = Stream::create();
  DevicePool pool;
  PinnedPool pinned_pool;
  Policy policy = make_policy<Policy>(pool);
  Owner<Policy> kept = filled(original, home, policy);
  Owner<Policy> doomed = filled(original, home, policy);
  Owner<Policy> scratch{count, home, policy};
  PinnedVector<int> seen_of_kept = PinnedVector<int>(count);
  PinnedVector<int> seen_of_doomed = PinnedVector<int>(count);
  PinnedVector<int> pinned = PinnedVector<int>(count);
  std::vector<int> pageable = std::vector<int>(count);
};

// Uses the library, and so would deadlock if it ran under one of its locks.
class ReentrantHandler {
public:
  ReentrantHandler(const DevicePool& pool, const PinnedPool& pinned_pool)
      : previous_(set_error_handler([=, calls = calls_](const std::exception&) {
          ++*calls;
          const Stream stream = Stream::create();
          to_device_async(PinnedVector<int>(count, 0, pinned_pool), stream, pool).reset();
          stream.synchronize();
          static_cast<void>(pool.stats());
          pool.trim();
          pinned_pool.trim();
        })) {}
  ReentrantHandler(const ReentrantHandler&) = delete;
  ReentrantHandler& operator=(const ReentrantHandler&) = delete;
  ~ReentrantHandler() { set_error_handler(std::move(previous_)); }

  [[nodiscard]] int calls() const { return *calls_; }

private:
  std::shared_ptr<std::atomic<int>> calls_ = std::make_shared<std::atomic<int>>();
  ErrorHandler previous_;
};

// What the simulator has handed out, once the library has given back all that it can.
sim::Usage settled_usage() {
  check_cuda(cudaDeviceSynchronize());
  drain();
  DevicePool::default_pool().trim();
  PinnedPool::default_pool().trim();
  sim::Usage usage = sim::usage(0);
  usage.live_events = 0;  // cached
  return usage;
}

template <AllocationPolicy Policy>
struct Operation {
  const char* text;
  bool captured;  // on the home stream; the graph must come out whole, and is launched
  std::function<void(Scene<Policy>&)> run;
};

// Returns whether the operation got as far as its nth step.
template <AllocationPolicy Policy>
bool fail_step(Fault fault, std::uint64_t n, const Operation<Policy>& operation) {
  Scene<Policy> scene;
  ReentrantHandler handler(scene.pool, scene.pinned_pool);
  std::exception_ptr thrown;
  bool allocation_failed = false;
  sim::InjectedFailure call;
  const auto run_failing = [&] {
    fault == Fault::cuda_call ? sim::fail_call(n) : void(allocations_until_failure = n);
    try {
      operation.run(scene);
    } catch (...) {
      thrown = std::current_exception();
    }
    allocation_failed =
        std::exchange(allocations_until_failure, 0) == 0 && fault == Fault::host_allocation;
    call = sim::clear_failure();
  };
  operation.captured ? Graph(scene.home, run_failing).launch(scene.home) : run_failing();

  INFO("failing " << (call ? call.call : "host allocation") << ", step " << n);
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const CudaError&) {
    REQUIRE(call.fired);
  } catch (const std::bad_alloc& error) {
    REQUIRE((allocation_failed || (call && dynamic_cast<const OutOfMemory*>(&error) != nullptr)));
  }
  REQUIRE_CUDA(cudaGetLastError());
  auto mode = cudaStreamCaptureModeGlobal;
  REQUIRE_CUDA(cudaThreadExchangeStreamCaptureMode(&mode));
  REQUIRE(mode == cudaStreamCaptureModeGlobal);
  scene.check_intact();
  if (thrown) {
    operation.run(scene);
    scene.check_intact();
  }
  if (!call && !allocation_failed) REQUIRE(handler.calls() == 0);
  return call || allocation_failed;
}

// The library keeps one stream of its own, and when it first needs that can depend on timing.
void make_service_stream() {
  const Stream stream = Stream::create();
  const Graph graph(stream, [&] { Owner<Malloc>(1, stream).reset(); });
}

template <AllocationPolicy Policy>
void sweep(const Operation<Policy>& operation) {
  INFO(operation.text);
  make_service_stream();
  // The first round meets the library cold, and leaves what it keeps for good.
  std::optional<sim::Usage> before;
  for (const Fault fault : {Fault::cuda_call, Fault::cuda_call, Fault::host_allocation}) {
    std::uint64_t n = 1;
    for (; fail_step<Policy>(fault, n, operation); ++n) {
      INFO((fault == Fault::cuda_call ? "after CUDA call " : "after host allocation ") << n);
      if (before) REQUIRE(eventually([&] { return settled_usage() == *before; }));
    }
    if (!before) before = settled_usage();
    // Every operation here calls CUDA. Some need no host memory.
    if (fault == Fault::cuda_call) REQUIRE(n > 1);
    if (fault == Fault::host_allocation) host_faults_fired += n - 1;
  }
}

#define SWEEP_AS(captured, ...) \
  sweep<Policy>({#__VA_ARGS__, captured, [&]([[maybe_unused]] Scene<Policy>& s) { __VA_ARGS__; }})
#define SWEEP(...) SWEEP_AS(false, __VA_ARGS__)
#define SWEEP_IN_CAPTURE(...) SWEEP_AS(true, __VA_ARGS__)

}  // namespace

TEMPLATE_TEST_CASE("a failure at any step of an owner's life leaks nothing and loses no data",
                   "[lifetime][failure]", Pooled, MallocAsync, Malloc, Managed, Shareable) {
  using Policy = TestType;
  SWEEP(Owner<Policy>(count, s.other, s.policy).reset());
  SWEEP(Owner<Policy>(16 * mib, s.raw, s.policy).reset());
  SWEEP(Owner<Policy>(count, cudaStreamPerThread, s.policy).reset());
  SWEEP(s.doomed.reset());
  SWEEP(s.doomed = Owner<Policy>(count, s.home, s.policy));
  SWEEP(s.kept.resize(2 * count));
  SWEEP(s.kept.use_on(s.raw), s.kept.resize(2 * count));
  SWEEP(append(s.kept, s.pinned, s.other), s.kept.resize(count), s.kept.shrink_to_fit());
  SWEEP(s.doomed.set_stream(s.other), s.doomed.reset());
  SWEEP(Owner<Policy>::filled(count, marker, s.other, s.policy).reset());
  SWEEP(s.kept.clone().reset());
  SWEEP(std::move(s.doomed).share().reset());
  SWEEP(s.doomed.use_on(s.raw), s.doomed.reset());
  SWEEP(s.kept.use_on(s.raw), s.kept.done_on(s.raw));
  SWEEP(to_device(s.pinned, s.other, s.policy).reset());
  SWEEP_IN_CAPTURE(copy_async(to_device(s.pinned, s.home, s.policy), s.scratch, s.home));
  SWEEP_IN_CAPTURE(s.doomed.reset());
  if constexpr (!std::same_as<Policy, Pooled>) {
    int* released = nullptr;  // still ours when adopt throws
    SWEEP(released = released != nullptr ? released : s.doomed.release();
          const auto adopted = Owner<Policy>::adopt(released, count, s.home); released = nullptr);
  }
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of an export or an import leaks nothing", "[lifetime][failure]") {
  using Policy = Shareable;
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto before = descriptors();
  SWEEP(static_cast<void>(export_memory(s.kept)));
  SWEEP(copy_async(import_memory<int>(export_memory(s.kept), s.other), s.pinned, s.other));
  SWEEP_IN_CAPTURE(import_memory<int>(export_memory(s.kept), s.home).reset());
  CHECK(after_drain([&] { return descriptors() <= before; }));
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of a prefetch leaks nothing", "[lifetime][failure]") {
  using Policy = Managed;
  SWEEP(prefetch_async(s.doomed, s.raw), s.doomed.reset());
  SWEEP(prefetch_to_host_async(s.kept, s.other), static_cast<void>(host_span(s.kept.view())));
  host_faults_fired = 0;
}

TEST_CASE(
    "a failure at any step of saving or loading tensors leaks nothing, and leaves a whole file",
    "[lifetime][failure]") {
  using Policy = Pooled;
  std::string folder = std::filesystem::temp_directory_path() / "gpubuf-XXXXXX";
  REQUIRE(mkdtemp(folder.data()) != nullptr);
  const std::filesystem::path path = folder + "/model.safetensors";
  SWEEP(save_safetensors(path, TensorViews{{"x", TensorView::of(s.kept)}}, s.other));
  SWEEP(if (!all_are(
                to_host(load_safetensors(path, s.raw, {.pool = s.pool}).at("x").as<int>(), s.raw),
                original)) throw std::logic_error("wrong data"));
  CHECK(std::filesystem::remove_all(folder) == 2);
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of a transfer leaks nothing and loses no data",
          "[lifetime][failure]") {
  using Policy = Pooled;
  SWEEP(copy_async(s.pinned, s.scratch, s.raw));
  SWEEP(copy_async(s.pageable, s.scratch, s.other));
  SWEEP(copy_async(s.doomed, s.pinned, s.raw), s.doomed.reset());
  SWEEP(copy_async(PinnedVector<int>(count, 0, s.pinned_pool), s.scratch, s.other));
  SWEEP_IN_CAPTURE(copy_async(PinnedVector<int>(count, 0, s.pinned_pool), s.scratch, s.home));
  SWEEP(copy_sync(s.kept, s.scratch, s.other));
  SWEEP(copy_2d_async(s.kept, 64, s.pinned, 64, 32, 32, s.raw));
  SWEEP(copy_2d_async(s.pageable, 64, s.scratch, 64, 32, 32, s.other));
  SWEEP(fill_async(s.scratch, 0x01020304, s.raw));
  SWEEP(fill_bytes_async(s.scratch, 0, s.other));
  SWEEP(static_cast<void>(read_value(s.kept, 1, s.other)));
  SWEEP(static_cast<void>(borrow(s.kept.data(), count)));

  std::vector<int> large(staged_count, original);
  SWEEP(if (to_host(to_device(large, s.home, s.pool), s.home) !=
            large) throw std::logic_error("wrong data"));
  SWEEP(CopyBatch batch; for (std::size_t i = 0; i < 256; i += 8) {
    batch.add(std::span(s.pageable).subspan(i, 8), s.scratch.subview(i, 8));
    batch.add(s.kept.subview(i, 8), std::span(s.pageable).subspan(256 + i, 8));
    batch.add(s.kept.subview(i, 8), std::span(s.pinned).subspan(i, 8));
    batch.add(s.kept.subview(i, 8), s.scratch.subview(256 + i, 8));
  } batch.submit(s.other));
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of a pitched copy or fill, or of a launch, leaks nothing",
          "[lifetime][failure]") {
  using Policy = Pooled;
  const auto part = [](DeviceView<int> memory) {
    return PitchedView<int, 3>(memory, {16, 16, 16}).subview({1, 1, 1}, {8, 8, 8});
  };
  const auto dense = [](std::span<int> host) { return host.first(512); };
  SWEEP(PitchedBuffer<int, 2>({30, 30}, s.other, s.pool).reset());
  SWEEP(fill_async(part(s.scratch), marker, s.raw));
  SWEEP(copy_async(part(s.doomed), part(s.scratch), s.raw), s.doomed = filled(0, s.home, s.policy));
  SWEEP(copy_async(part(s.kept).slice(0), part(s.scratch).slice(1), s.other));
  SWEEP(copy_async(part(s.kept), dense(s.pinned), s.raw));
  SWEEP(copy_async(dense(s.pageable), part(s.scratch), s.other));
  SWEEP(if (!all_are(to_host(part(s.kept), s.other), original)) throw std::logic_error("wrong"));
  SWEEP_IN_CAPTURE(copy_async(dense(s.pinned), part(s.scratch), s.home));

  void (*const kernel)(DeviceView<const int>) = [](DeviceView<const int>) {};
  sim::stand_in(kernel, [](const sim::KernelLaunch& how, DeviceView<const int> x) {
    const auto left = std::exchange(allocations_until_failure, 0);  // CUDA would throw nothing
    const auto result = sim::launch(how.stream, "read", {sim::reads(x.data(), x.size_bytes())}, {});
    allocations_until_failure = left;
    return result;
  });
  SWEEP(launch(kernel, {1, 1}, s.raw, s.doomed), s.doomed.reset());
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of a started copy, or of a file's, leaks nothing",
          "[lifetime][failure]") {
  using Policy = Pooled;
  SWEEP(start_copy(s.pageable, s.scratch, s.raw).wait());
  SWEEP(start_copy(std::vector<int>(count), s.scratch, s.other));
  SWEEP(const Transfer transfer = start_copy(s.doomed, s.pinned, s.other); transfer.wait());
  SWEEP(const Transfer transfer = start_copy(s.kept, s.pageable, s.other); transfer.wait());
  SWEEP(copy_2d_async(s.pageable, 2, s.scratch, 2, 1, count / 2, s.other));

  const ScratchFile scratch;
  const FileRange range = File::create(scratch.path()).range(1, count * sizeof(int));
  SWEEP(copy_async(s.kept, range, s.other));
  SWEEP(to_device<int>(File::open(scratch.path()).range(1, range.size_bytes()), s.raw, s.pool)
            .reset());
  SWEEP(start_copy(range, s.scratch, s.other).wait());
  SWEEP(CopyBatch batch; for (std::size_t i = 0; i < 256; i += 16) {
    batch.add(range.subrange(i, 32), s.scratch.subview(i, 8));
  } batch.submit(s.other));
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of a stream's or a pool's life leaks nothing",
          "[lifetime][failure]") {
  using Policy = Pooled;
  SWEEP(Stream::create({.priority = -1}).synchronize());
  SWEEP(if (s.spare.get() != nullptr) {
    const Stream adopted = Stream::adopt(s.spare.get());
    static_cast<void>(s.spare.release());
  });
  SWEEP(Stream(s.raw).wait(s.other), Stream::legacy().wait(s.home.record()));
  SWEEP(const Event event = s.other.record(); if (!event.ready()) event.synchronize());
  for (const Backing backing : {Backing::virtual_memory, Backing::slabs}) {
    SWEEP(DeviceBuffer<int>(count, s.home, DevicePool({.initial_bytes = mib, .backing = backing}))
              .reset());
  }
  SWEEP(s.pool.deallocate(s.pool.allocate(mib, s.raw), mib, s.raw));
  SWEEP(DeviceBuffer<int>(4 * mib, s.other, s.pool).reset(), s.other.synchronize(), s.pool.trim());
  SWEEP(PinnedBuffer<int>::zeroed(count, PinnedPool()).reset());
  SWEEP(PinnedVector<int>(count, 0, s.pinned_pool).clear(); s.pinned_pool.trim());
  SWEEP(const PinnedVector<int> pinned(count, 0, s.pinned_pool); use_on(pinned, s.other);
        use_on(pinned, s.raw); done_on(pinned, s.raw));

  const auto owner = std::make_shared<int>();
  SWEEP(foreign(owner, s.scratch.data(), count, s.home).use_on(s.other); drain());
  CHECK(owner.use_count() == 1);
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of a graph's life leaks nothing", "[lifetime][failure]") {
  using Policy = Pooled;
  using Bytes = DeviceBuffer<std::byte>;
  SWEEP(gpubuf::Graph::capture(s.home, [&] {
          s.other.wait(s.home);
          copy_async(s.kept.clone(), s.scratch, s.other);
          Bytes(mib, s.other, s.pool).reset();
          s.home.wait(s.other);
          Bytes(3 * mib, s.home, s.pool).reset();
        }).launch(s.raw));
  SWEEP(Bytes kept;
        gpubuf::Graph::capture(s.home, [&] { kept = Bytes(mib, s.home, s.pool); }).launch(s.other));
  SWEEP_IN_CAPTURE(s.pool.deallocate(s.pool.allocate(mib, s.home), mib, s.home));
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of growth or sleep leaks nothing and loses no data",
          "[lifetime][failure]") {
  using Policy = Pooled;
  const auto expect_original = [](DeviceView<int> part, const Stream& stream) {
    if (!all_are(to_host(part, stream), original)) throw std::logic_error("wrong data");
  };
  SWEEP(Owner<Growable> x(0, s.home, {.max_bytes = 64 * mib, .pool = s.pool});
        append(x, s.kept, s.other); x.resize(mib); x.resize(count); expect_original(x, s.home));
  SWEEP(const DevicePool pool({.max_bytes = 32 * mib, .initial_bytes = 12 * mib});
        const Owner<Policy> below(mib / 4 + 1, s.home, pool);
        Owner<Policy> x(2 * mib, s.home, pool); copy_async(s.kept, x.subview(0, count), s.other);
        const Owner<Policy> above(mib / 4, s.home, pool); x.resize(2 * mib + count);
        x.resize(3 * mib); x.resize(count); expect_original(x, s.home));
  // The scene is checked awake.
  const auto sleep_and_wake = [](const DevicePool& pool) {
    pool.sleep();
    try {
      pool.wake();
    } catch (...) {
      pool.wake();
      throw;
    }
  };
  SWEEP(sleep_and_wake(s.pool));
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of a snapshot or of making room leaks nothing",
          "[lifetime][failure]") {
  using Policy = Pooled;
  using Bytes = DeviceBuffer<std::byte>;
  using Pinned = PinnedBuffer<std::byte>;
  SWEEP(const Label label("a label too long for a short string"); const MemoryScope scope("scope");
        const Pinned pinned = Pinned::uninitialized(count, s.pinned_pool);
        static_cast<void>(to_html(snapshot(s.pinned_pool))));
  SWEEP(const PinnedPool pool({.max_bytes = 2 * mib});
        Pinned cache = Pinned::uninitialized(2 * mib, pool);
        on_out_of_memory(pool, [&](std::size_t) { return !std::exchange(cache, {}).empty(); });
        Pinned::uninitialized(mib, pool).reset());
  SWEEP(const Label label("label"); const Bytes bytes(count, s.other, s.pool);
        static_cast<void>(to_json(snapshot(s.pool))));
  SWEEP(const DevicePool pool({.max_bytes = 2 * mib}); Bytes cache(2 * mib, s.home, pool);
        on_out_of_memory(pool, [&](std::size_t) { return !std::exchange(cache, {}).empty(); });
        Bytes(mib, s.other, pool).reset());
  CHECK(Label::current() == "");
  check_host_faults_fired();
}

TEST_CASE("a failure at any step of passing memory between streams leaks nothing",
          "[lifetime][failure]") {
  using Policy = Pooled;
  using Bytes = DeviceBuffer<std::byte>;
  SWEEP(for (int i = 0; i < 5; ++i) Bytes(2 * mib, s.home, s.pool).use_on(s.other));
  SWEEP(Bytes(20 * mib, s.home, s.pool).reset(), s.other.wait(s.home),
        Bytes(30 * mib, s.other, s.pool).reset());
  SWEEP(s.pool.deallocate(s.pool.allocate(mib, s.home), mib, s.other));
  SWEEP(const DevicePool pool({.max_bytes = 16 * mib}); std::vector<Bytes> blocks;
        for (int i = 0; i < 4; ++i) blocks.emplace_back(4 * mib, s.home, pool); blocks[0].reset();
        blocks[2].reset(); Bytes(8 * mib, s.other, pool).reset());
  SWEEP(Bytes(8 * mib, s.home, DevicePool({.max_idle_bytes = 0})).reset());
  check_host_faults_fired();
}

}  // namespace gpubuf::test::lifetime
