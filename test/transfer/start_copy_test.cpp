#include <sys/stat.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <ctime>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/transfer.hpp>
#include <list>

#include "../../bench/jobs/pipeline.hpp"
#include "file/scratch_file.hpp"
#include "lifetime/process.hpp"
#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/host_memory.hpp"
#include "support/messages.hpp"
#include "support/staging.hpp"

namespace gpubuf::test {
namespace {

using Bytes = HostVector<std::byte>;

static_assert(std::is_nothrow_move_assignable_v<Transfer> && !std::copy_constructible<Transfer>);

/// Ends a hold while the test waits.
std::jthread release_soon(Hold& hold) {
  return std::jthread([&hold] {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    hold.release();
  });
}

ProgressCallback cancel_at(std::size_t bytes) {
  return [bytes](std::size_t done, std::size_t) {
    if (done >= bytes) throw std::runtime_error("cancelled");
  };
}

TEST_CASE("transfers of any size return behind a busy stream, and run in its order") {
  const FreshStaging staging(
      {.max_bytes = GENERATE(mib, 128 * mib), .max_threads = GENERATE(0U, 1U)});
  const HostKind kind = GENERATE(HostKind::pageable, HostKind::pooled);
  const Stream stream = Stream::create();
  for (const std::size_t size : {0UL, 1UL, 4097UL, 128 * kib, 3 * mib + 5}) {
    CAPTURE(staging_options().max_bytes, staging_options().max_threads, kind, size);
    const auto values = pattern<std::byte>(size, size);
    const HostMemory memory(kind, size + 1);
    const auto middle = memory.bytes().subspan(1);
    Bytes back(size);
    DeviceBuffer<std::byte> first(size, stream);
    DeviceBuffer<std::byte> second(size, stream);
    DeviceBuffer<std::byte> third(size, stream);

    Hold hold(stream);
    const std::array transfers{start_copy(values, first, stream), start_copy(first, middle, stream),
                               start_copy(middle, second, stream),
                               start_copy(second, third, stream), start_copy(third, back, stream)};
    for (const Transfer& transfer : transfers) CHECK_FALSE(transfer.ready());
    hold.release();
    stream.synchronize();
    CHECK(same_bytes(back, values));
    for (const Transfer& transfer : transfers) CHECK(transfer.ready());
    CHECK_FALSE(hold.timed_out());
  }
  drain();
  CHECK(staging_stats().live_bytes == 0);
  CHECK(staging_stats().peak_reserved_bytes <= staging_options().max_bytes);
}

TEST_CASE("a transfer reads its source only when its stream has come to it") {
  const Stream stream = Stream::create();
  Bytes values(mib, std::byte{0});
  DeviceBuffer<std::byte> device(mib, stream);
  Hold hold(stream);
  const Transfer transfer = start_copy(values, device, stream);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  REQUIRE_FALSE(transfer.ready());
  write_pattern(values, 1);  // as the work ahead of it might
  hold.release();
  CHECK(same_bytes(to_host(device, stream), values));
}

TEST_CASE("a transfer with more runs than a stream can hold, or with no staging, is still exact") {
  const FreshStaging staging(GENERATE(StagingOptions{.max_bytes = 200 * kib},
                                      StagingOptions{.max_bytes = 1},
                                      StagingOptions{.enabled = false}));
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(24 * mib + 1);
  Bytes back(values.size());
  DeviceBuffer<std::byte> device(values.size(), stream);
  const Transfer up = start_copy(values, device, stream);
  const Transfer down = start_copy(device, back, stream);
  down.wait();
  CHECK(same_bytes(back, values));
}

TEST_CASE("a transfer waits in its destructor, unless it has taken its source over") {
  const Stream stream = Stream::create();
  auto values = pattern<std::byte>(mib);
  DeviceBuffer<std::byte> device(mib, stream);
  DeviceBuffer<std::byte> other(mib, stream);
  Bytes back(mib);
  Hold hold(stream);
  start_copy(std::move(values), device, stream);
  start_copy(std::move(device), other, stream);
  start_copy(std::array{std::byte{1}, std::byte{2}}, other.subview(0, 2), stream);
  CHECK_FALSE(hold.timed_out());

  const auto releaser = release_soon(hold);
  Transfer transfer = start_copy(std::move(other), back, stream);
  transfer = Transfer();
  auto expected = pattern<std::byte>(mib);
  expected[0] = std::byte{1};
  expected[1] = std::byte{2};
  CHECK(same_bytes(back, expected));
  CHECK(transfer.ready());
}

TEST_CASE("a buffer can be dropped under a transfer on another stream") {
  const Stream home = Stream::create();
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(mib);
  auto device = to_device(values, home);
  Bytes back(mib);
  Hold hold(stream);
  const Transfer transfer = start_copy(device, back, stream);
  device.reset();
  DeviceBuffer<std::byte> next(mib, home);
  fill_bytes_async(next, 0, home);
  const auto releaser = release_soon(hold);
  home.synchronize();
  transfer.wait();
  CHECK(same_bytes(back, values));
}

TEST_CASE("a blocking upload sees what an earlier transfer of its stream writes") {
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(GENERATE(100U, mib));
  const auto source = to_device(values, stream);
  std::vector<std::byte> middle(values.size());
  Hold hold(stream);
  const Transfer transfer = start_copy(source, middle, stream);
  const auto releaser = release_soon(hold);
  CHECK(same_bytes(to_host(to_device(middle, stream), stream), values));
}

TEST_CASE("held transfers on many streams block nobody, starve no copy and use little CPU") {
  const FreshStaging staging({.max_bytes = 16 * mib});
  constexpr std::size_t streams = 24;
  const auto values = pattern<std::byte>(mib);
  const Stream gate = Stream::create();
  const Stream free = Stream::create();
  std::list<DeviceBuffer<std::byte>> buffers;
  for (std::size_t i = 0; i < streams; ++i) buffers.emplace_back(values.size(), Stream::create());
  std::vector<Transfer> transfers;
  Hold hold(gate);
  for (auto& buffer : buffers) {
    buffer.stream().wait(gate);
    transfers.push_back(start_copy(values, buffer, buffer.stream()));
  }
  CHECK(staging_stats().live_bytes <= 12 * mib);
  // On a GPU, so many waiting streams can hold up any other through a shared hardware queue.
  if (simulated()) {
    DeviceBuffer<std::byte> device(values.size(), free);
    start_copy(values, device, free).wait();
    CHECK(same_bytes(to_host(device, free), values));
  }
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  CHECK(std::clock() - before < CLOCKS_PER_SEC / 5);  // one thread that spun would take more
  hold.release();
  transfers.clear();
  for (const auto& buffer : buffers) CHECK(same_bytes(to_host(buffer, buffer.stream()), values));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("threads start hundreds of transfers on one stream and on their own") {
  const FreshStaging staging({.max_bytes = 2 * mib});
  const Stream common = Stream::create();
  const auto work = [&](std::size_t thread) {
    const Stream stream = thread % 2 == 0 ? common : Stream::create();
    const auto values = pattern<std::byte>(2 * mib, thread);
    Bytes back(values.size());
    DeviceBuffer<std::byte> device(values.size(), stream);
    std::vector<Transfer> transfers;
    for (std::size_t at = 0, size = 1; at < values.size(); at += size) {
      size = std::min(size * 7 % 99'991, values.size() - at);
      const auto view = device.subview(at, size);
      transfers.push_back(start_copy(std::span(values).subspan(at, size), view, stream));
      transfers.push_back(start_copy(view, std::span(back).subspan(at, size), stream));
    }
    transfers.back().wait();
    return std::memcmp(back.data(), values.data(), values.size()) == 0;
  };
  std::vector<std::future<bool>> threads;
  for (std::size_t i = 0; i < 6; ++i) threads.push_back(std::async(std::launch::async, work, i));
  for (auto& thread : threads) CHECK(thread.get());
}

TEST_CASE("the pipeline example's chunks all pass through its kernel") {
  const auto input = pattern<float>(300'001);
  std::vector<float> output(input.size());
  const auto clear_first = [](float* data, std::size_t, cudaStream_t stream) {
    check_cuda(cudaMemsetAsync(data, 0, sizeof(float), stream));
  };
  jobs::run_pipeline(input, output, 10'000, jobs::PipelineStreams(), clear_first);
  auto expected = input;
  for (std::size_t at = 0; at < expected.size(); at += 10'000) expected[at] = 0;
  CHECK(same_bytes(output, expected));
}

TEST_CASE("a transfer reads a file that an earlier one has yet to write") {
  const FreshStaging staging({.max_bytes = 2 * mib});
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(GENERATE(10U, 5 * mib + 3));
  const ScratchFile scratch;
  const File file = File::create(scratch.path(), {GENERATE(IoMode::automatic, IoMode::direct)});
  const FileRange range = file.range(4 * gib - 5, values.size());
  auto source = to_device(values, stream);
  DeviceBuffer<std::byte> device(values.size(), stream);
  std::size_t progress = 0;
  const auto note = [&](std::size_t done, std::size_t) { progress = done; };

  Hold hold(stream);
  start_copy(std::move(source), range, stream);
  const Transfer transfer = start_copy(range.with_progress(note), device, stream);
  const auto releaser = release_soon(hold);
  CHECK(same_bytes(to_host(to_device(range, stream), stream), values));
  transfer.wait();
  CHECK(progress == values.size());
  CHECK(same_bytes(to_host(device, stream), values));
  CHECK(same_bytes(scratch.contents(range.offset()), values));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("an I/O error lets the stream go on, and is thrown by wait or else reported") {
  const FreshStaging staging({.max_bytes = mib});
  ErrorRecorder errors;
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(4 * mib);
  const ScratchFile scratch(values);
  const FileRange range = File::open(scratch.path()).range();
  const FileRange full = File::open_for_update("/dev/full").range(0, values.size());
  DeviceBuffer<std::byte> device(values.size(), stream);

  Hold hold(stream);
  const Transfer shrunk = start_copy(range, device, stream);
  Transfer ignored = start_copy(device, full, stream);
  const Transfer later = start_copy(values, device, stream);
  REQUIRE(ftruncate(scratch.descriptor(), 3'000'000) == 0);
  hold.release();
  CHECK(same_bytes(to_host(device, stream), values));
  CHECK(shrunk.ready());
  CHECK_REFUSED(std::system_error, Mentions(scratch.path(), 3'000'000), shrunk.wait());
  ignored = Transfer();
  start_copy(DeviceBuffer<std::byte>(values.size(), stream), full, stream);
  drain();
  const auto reported = errors.take();
  CHECK(reported.size() == 2);
  for (const std::string& message : reported)
    CHECK_THAT(message, Mentions("/dev/full", "No space"));
  CHECK_REFUSED(std::system_error, Mentions("No space"), stream.synchronize());
  CHECK_REFUSED(std::system_error, Mentions(3'000'000), start_copy(range, device, stream));

  set_staging_options({.enabled = false});
  const Transfer unstaged = start_copy(device, full, stream);
  CHECK_REFUSED(std::system_error, Mentions("No space"), unstaged.wait());
}

TEST_CASE("the failure of a dropped transfer is thrown once, by the next wait for it") {
  const FreshStaging staging({.enabled = GENERATE(true, false)});
  const ErrorRecorder errors;
  const Stream stream = Stream::create();
  const ScratchFile scratch(pattern<std::byte>(mib));
  const File file = File::open_for_update(scratch.path());
  const FileRange failing = file.range().with_progress(cancel_at(0));
  DeviceBuffer<std::byte> device(mib, stream);
  Bytes back(mib);
  const std::vector<std::function<void()>> waits{
      [&] { stream.synchronize(); }, [&] { stream.record().synchronize(); },
      [&] { back = to_host(device, stream); }, [&] { start_copy(device, back, stream).wait(); },
      [&] { file.sync(); }};
  for (const bool reads : {true, false}) {
    for (std::size_t first = 0; first < waits.size(); ++first) {
      CAPTURE(staging_options().enabled, reads, first);
      reads ? start_copy(failing, device, stream) : start_copy(device.clone(), failing, stream);
      CHECK_NOTHROW(Stream::create().synchronize());
      CHECK_REFUSED(std::runtime_error, Mentions("cancelled"), waits[first]());
      for (const auto& wait : waits) CHECK_NOTHROW(wait());
    }
  }
  drain();
}

TEST_CASE("sync waits for a write that was started through any handle of the file") {
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(3 * mib);
  const ScratchFile scratch;
  const File file = File::create(scratch.path());
  const File synced = GENERATE(true, false) ? file : File::open_for_update(scratch.path());
  auto device = to_device(values, stream);
  Hold hold(stream);
  start_copy(std::move(device), file.range(0, values.size()), stream);
  const auto releaser = release_soon(hold);
  synced.sync();
  CHECK(same_bytes(scratch.contents(), values));
}

TEST_CASE("a read past a file's end is refused at once, unless a pending write will reach there") {
  const Stream stream = Stream::create();
  const ScratchFile written;
  const ScratchFile other(pattern<std::byte>(10));
  const File file = File::create(written.path());
  DeviceBuffer<std::byte> device(100, stream);
  auto source = to_device(pattern<std::byte>(150), stream);
  Hold hold(stream);
  start_copy(std::move(source), file.range(0, 150), stream);
  Transfer transfer;
  for (const FileRange& range : {File::open(other.path()).range(0, 100), file.range(51, 100)}) {
    CHECK_REFUSED(std::system_error, Mentions("ends after"),
                  void(transfer = start_copy(range, device, stream)));
    CHECK_REFUSED(std::system_error, Mentions("ends after"), to_device(range, stream));
  }
  transfer = start_copy(File::open(written.path()).range(50, 100), device, stream);
  CHECK_FALSE(hold.timed_out());
  hold.release();
  CHECK_NOTHROW(transfer.wait());
}

TEST_CASE("a read that fails delivers only its own bytes, in their places, and zeros") {
  const FreshStaging staging({.max_bytes = GENERATE(mib, 128 * mib)});
  const Stream stream = Stream::create();
  const auto secret = pattern<std::byte>(4 * mib, 1);
  const auto values = pattern<std::byte>(4 * mib, 2);
  const ScratchFile scratch(values);
  const FileRange range = File::open(scratch.path()).range();
  DeviceBuffer<std::byte> first(secret.size(), stream);
  DeviceBuffer<std::byte> second(values.size(), stream);
  Hold hold(stream);
  const Transfer before = start_copy(secret, first, stream);
  const Transfer failing = start_copy(range, second, stream);
  REQUIRE(ftruncate(scratch.descriptor(), GENERATE(0, 1'500'000, 4'100'000)) == 0);
  hold.release();
  CHECK_THROWS_AS(failing.wait(), std::system_error);
  CHECK(std::ranges::equal(to_host(second, stream), values, [](std::byte got, std::byte own) {
    return got == own || got == std::byte{0};
  }));
  CHECK(same_bytes(to_host(first, stream), secret));
}

TEST_CASE("a write that is cancelled keeps no disk space for the rest") {
  const FreshStaging staging({.max_bytes = 4 * mib});
  const Stream stream = Stream::create();
  const ScratchFile scratch;
  const File file = File::create(scratch.path(), {GENERATE(IoMode::cached, IoMode::direct)});
  const auto device = to_device(pattern<std::byte>(32 * mib), stream);
  const FileRange range = file.range(0, device.size()).with_progress(cancel_at(mib));
  const bool blocks = GENERATE(true, false);
  CHECK_REFUSED(
      std::runtime_error, Mentions("cancelled"),
      blocks ? copy_sync(device, range, stream) : start_copy(device, range, stream).wait());
  struct stat status {};
  REQUIRE(fstat(file.descriptor(), &status) == 0);
  CHECK(static_cast<std::size_t>(status.st_blocks) * 512 <= 6 * mib);
}

TEST_CASE("a refused transfer leaves a moved source with its caller, and a capture whole") {
  const Stream stream = Stream::create();
  DeviceBuffer<int> device(10, stream);
  DeviceBuffer<int> other(10, stream);
  std::vector<int> values(11);
  // NOLINTBEGIN(bugprone-use-after-move): that nothing is taken is the point
  CHECK_REFUSED(std::invalid_argument, Mentions(11, 10),
                start_copy(std::move(values), device, stream));
  REQUIRE(values.size() == 11);
  values.pop_back();
  const Graph graph(stream.get(), [&] {
    CHECK_REFUSED(std::invalid_argument, Mentions("start_copy", "captured"),
                  start_copy(std::move(values), device, stream));
    CHECK_REFUSED(std::invalid_argument, Mentions("start_copy", "captured"),
                  start_copy(std::move(other), device, stream));
  });
  CHECK((values.size() == 10 && other.size() == 10));
  // NOLINTEND(bugprone-use-after-move)
}

TEST_CASE("a transfer can be deleted in a later callback of its stream") {
  ErrorRecorder errors;
  const Stream stream = Stream::create();
  const HostMemory host(GENERATE(HostKind::pageable, HostKind::pooled), mib);
  write_pattern(host.bytes(), 1);
  DeviceBuffer<std::byte> device(mib, stream);
  REQUIRE_CUDA(cudaLaunchHostFunc(
      stream.get(), [](void* transfer) { delete static_cast<Transfer*>(transfer); },
      new Transfer(start_copy(host.bytes(), device, stream))));
  CHECK(same_bytes(to_host(device, stream), host.bytes()));
  CHECK(errors.take().empty());
}

TEST_CASE("a transfer that is deleted in a callback does not wait for the deferred jobs") {
  const Stream stream = Stream::create();
  const HostMemory host(GENERATE(HostKind::pageable, HostKind::pooled), mib);
  DeviceBuffer<std::byte> device(mib, stream);
  std::promise<void> entered;
  std::promise<void> unblock;
  const auto release = [&](void*) { entered.set_value(), unblock.get_future().wait(); };
  foreign(std::shared_ptr<void>(device.data(), release), device.data(), 1, stream).reset();
  entered.get_future().wait();
  REQUIRE_CUDA(cudaLaunchHostFunc(
      stream.get(), [](void* transfer) { delete static_cast<Transfer*>(transfer); },
      new Transfer(start_copy(host.bytes(), device, stream))));
  const Event after = stream.record();
  CHECK(eventually([&] { return after.ready(); }));
  unblock.set_value();
  stream.synchronize();
  drain();
}

TEST_CASE("a long direct read does not go through the ring of a tiny transfer") {
  const FreshStaging staging({.max_bytes = 128 * kib});
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(256 * kib, 1);
  const ScratchFile scratch(values);
  const File file = File::open(scratch.path(), {IoMode::direct});
  DeviceBuffer<std::byte> tiny(16, stream);
  DeviceBuffer<std::byte> device(values.size(), stream);
  Hold hold(stream);
  const Transfer first = start_copy(std::vector<std::byte>(16), tiny, stream);
  const std::jthread releaser = release_soon(hold);
  start_copy(file.range(), device, stream).wait();
  CHECK(same_bytes(to_host(device, stream), values));
}

TEST_CASE("a source that was to be moved into a sleeping pool stays with its owner") {
  const Stream stream = Stream::create();
  const DevicePool pool({.backing = Backing::virtual_memory});
  DeviceBuffer<int> device(10, stream, pool);
  std::vector<int> values(10);
  pool.sleep();
  // NOLINTBEGIN(bugprone-use-after-move)
  CHECK_REFUSED(std::invalid_argument, Mentions("asleep"),
                start_copy(std::move(values), device, stream));
  CHECK(values.size() == 10);
  // NOLINTEND(bugprone-use-after-move)
}

TEST_CASE("neither fork nor exit leaves a stream waiting for a transfer") {
  lifetime::require_child_processes();
  // In the child, a leak checker complains of the threads that only the parent has.
  CHECK(lifetime::complaints_of("env LSAN_OPTIONS=detect_leaks=0 " +
                                lifetime::program("transfer_exit")) == "");
}

TEST_CASE("exit finishes a started write, or says that it was lost") {
  lifetime::require_child_processes();
  const ScratchFile scratch;
  const auto run = [&](const std::string& mode, const std::string& path) {
    return lifetime::complaints_of(lifetime::program("work_at_exit") + " " + mode + " " + path);
  };
  CHECK(run("write", scratch.path()) == "");
  CHECK(same_bytes(scratch.contents(), std::vector(8 * mib, std::byte{7})));
  CHECK_THAT(run("write", "/dev/full"), Mentions("/dev/full", "No space"));
  if (simulated()) {  // it takes ten seconds
    CHECK_THAT(run("stuck_write", scratch.path()), Mentions(scratch.path(), "not been written"));
  }
}

}  // namespace
}  // namespace gpubuf::test
