// Transfers when CUDA or the system fails under them.
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/safetensors.hpp>
#include <gpubuf/sim.hpp>
#include <gpubuf/transfer.hpp>

#include "file/scratch_file.hpp"
#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"
#include "support/sim/alone.hpp"
#include "support/staging.hpp"

namespace {

std::atomic<bool> is_io_unruly{false};
std::atomic<unsigned> io_calls{0};
thread_local int close_error = 0;
thread_local int rename_error = 0;

/// While that is set, a third of the calls are interrupted, and another third stop short.
ssize_t unruly(long call, int descriptor, void* data, std::size_t bytes, off_t offset) {
  const unsigned turn = is_io_unruly ? ++io_calls % 3 : 0;
  if (turn != 1) return syscall(call, descriptor, data, turn == 2 ? bytes / 2 + 1 : bytes, offset);
  errno = EINTR;
  return -1;
}

}  // namespace

// These stand in for the C library's, in the whole of this program.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t pread(int descriptor, void* data, std::size_t bytes, off_t offset) {
  return unruly(SYS_pread64, descriptor, data, bytes, offset);
}
extern "C" ssize_t pwrite(int descriptor, const void* data, std::size_t bytes, off_t offset) {
  return unruly(SYS_pwrite64, descriptor, const_cast<void*>(data), bytes, offset);
}
extern "C" int close(int descriptor) {
  static const auto real = reinterpret_cast<decltype(&close)>(dlsym(RTLD_NEXT, "close"));
  const int result = real(descriptor);
  return close_error != 0 ? (errno = close_error, -1) : result;
}
extern "C" int rename(const char* from, const char* to) noexcept {
  return rename_error != 0 ? (errno = rename_error, -1) : renameat(AT_FDCWD, from, AT_FDCWD, to);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace gpubuf::test {
namespace {

TEST_CASE("reads and writes that are interrupted or stop short are completed") {
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(2 * mib + 9);
  const ScratchFile scratch;
  const File file = File::create(scratch.path(), {GENERATE(IoMode::cached, IoMode::direct)});
  const FileRange range = file.range(3, values.size());
  {
    const std::shared_ptr<void> ends(nullptr, [](void*) { is_io_unruly = false; });
    is_io_unruly = true;
    io_calls = 0;
    copy_sync(to_device(values, stream), range, stream);
    CHECK(same_bytes(to_host(to_device(range, stream), stream), values));
  }
  CHECK(io_calls > 20);
  CHECK(same_bytes(scratch.contents(3), values));
}

TEST_CASE("a failure that only close tells of is reported, and fails a save") {
  ErrorRecorder errors;
  const Stream stream = Stream::create();
  const auto old = pattern<std::byte>(10);
  const ScratchFile scratch(old);
  const Tensors tensors{{"x", Tensor::of(to_device(pattern(10), stream).share())}};
  close_error = EDQUOT;
  CHECK(File::open(scratch.path()).size() == 10);
  const auto of_reading = errors.take();
  File::open_for_update(scratch.path()).write(0, old);
  const auto of_writing = errors.take();
  CHECK_REFUSED(std::system_error, Mentions(scratch.path(), "quota"),
                save_safetensors(scratch.path(), tensors, stream));
  close_error = 0;
  CHECK(of_reading.empty());
  CHECK(std::filesystem::file_size(scratch.path()) == old.size());
  REQUIRE(of_writing.size() == 1);
  CHECK_THAT(of_writing[0], Mentions(scratch.path(), "quota"));
}

TEST_CASE("a file is saved on a mount that cannot rename") {
  const Stream stream = Stream::create();
  const ScratchFile scratch;
  if (GENERATE(true, false)) unlink(scratch.path().c_str());
  const auto values = pattern(mib + 5);
  const Tensors tensors{{"x", Tensor::of(to_device(values, stream).share())}};
  rename_error = GENERATE(ENOSYS, ENOTSUP);
  CHECK_NOTHROW(save_safetensors(scratch.path(), tensors, stream));
  rename_error = 0;
  CHECK(same_bytes(to_host(load_safetensors(scratch.path(), stream).at("x").data, stream), values));
  for (const auto& entry :
       std::filesystem::directory_iterator(std::filesystem::temp_directory_path()))
    CHECK_FALSE(entry.path().native().starts_with(scratch.path() + "."));
}

TEST_CASE(
    "where a stream cannot write a value or wait for one, start_copy copies during the call") {
  RUN_ALONE();
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(2 * mib);
  const ScratchFile scratch;
  const FileRange range = File::create(scratch.path()).range(0, values.size());
  for (const char* const call : {"cuStreamWriteValue32", "cuStreamWaitValue32"}) {
    drain();
    sim::fail_every_call(call, cudaErrorNotSupported);
    DeviceBuffer<std::byte> first(values.size(), stream);
    DeviceBuffer<std::byte> second(values.size(), stream);
    std::vector<std::byte> back(values.size());
    const std::array transfers{start_copy(values, first, stream), start_copy(first, range, stream),
                               start_copy(range, second, stream), start_copy(second, back, stream)};
    for (const Transfer& transfer : transfers) transfer.wait();
    CHECK(same_bytes(back, values));
    sim::fail_every_call(call, cudaSuccess);
  }
}

TEST_CASE("a device fault ends every transfer, and frees what they hold") {
  RUN_ALONE();
  ErrorRecorder errors;
  const Stream stream = Stream::create();
  std::vector<int> values(mib);
  DeviceBuffer<int> device(mib, stream);
  const Hold hold(stream);
  start_copy(std::vector<int>(mib), device, stream);
  const Transfer up = start_copy(values, device, stream);
  const Transfer down = start_copy(device, values, stream);
  sim::poison_context(0);
  CHECK_REFUSED(CudaError, Mentions("illegal"), down.wait());
  CHECK_THROWS_AS(up.wait(), CudaError);
  drain();
  CHECK(staging_stats().live_bytes == 0);
  CHECK_THAT(errors.take().at(0), Mentions("device failed"));
}

TEST_CASE("whichever call fails in start_copy, the stream goes on and its ring still works") {
  const FreshStaging staging({.max_bytes = 200 * kib});
  ErrorRecorder errors;
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(200 * kib);
  const bool uploads = GENERATE(true, false);
  DeviceBuffer<std::byte> device(values.size(), stream);
  DeviceBuffer<std::byte> victim(values.size(), stream);
  std::vector<std::byte> other(values.size());
  std::size_t refusals = 0;
  for (std::uint64_t call = 1;; ++call) {
    CAPTURE(uploads, call);
    std::vector<std::byte> back(values.size());
    fill_bytes_async(device, 0, stream);
    const Transfer before = start_copy(values, device, stream);
    sim::fail_call(call);
    try {
      uploads ? start_copy(other, victim, stream).wait() : start_copy(victim, other, stream).wait();
    } catch (const CudaError&) {
      ++refusals;
    }
    const bool has_fired = sim::clear_failure().fired;
    start_copy(device, back, stream).wait();
    REQUIRE(same_bytes(back, values));
    if (!has_fired) break;
  }
  CHECK(refusals > 15);
  drain();
  CHECK(staging_stats().live_bytes == 0);
}

TEST_CASE("transfers and files reach memory on another device than their stream") {
  RUN_ALONE();
  sim::set_device_count(2);
  const Stream here = Stream::create({.device = 0});
  const auto values = pattern<std::byte>(mib);
  const ScratchFile scratch;
  const FileRange range = File::create(scratch.path()).range(0, mib);
  DeviceBuffer<std::byte> first(mib, Stream::create({.device = 1}));
  DeviceBuffer<std::byte> second(mib, first.stream());
  const Transfer up = start_copy(values, first, here);
  const Transfer out = start_copy(first, range, here);
  CopyBatch batch;
  batch.add(range, second);
  batch.submit(here);
  CHECK(same_bytes(to_host(second, here), values));
}

}  // namespace
}  // namespace gpubuf::test
