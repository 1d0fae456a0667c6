#include <sys/mman.h>
#include <sys/stat.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <future>
#include <gpubuf/file.hpp>
#include <gpubuf/gpubuf.hpp>
#include <random>

#include "file/scratch_file.hpp"
#include "support/data.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"
#include "support/staging.hpp"

namespace gpubuf::test {
namespace {

std::size_t cached_pages(const ScratchFile& file, std::size_t bytes) {
  void* const mapping = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  std::vector<unsigned char> pages(bytes / static_cast<std::size_t>(getpagesize()));
  REQUIRE(mincore(mapping, bytes, pages.data()) == 0);
  munmap(mapping, bytes);
  return static_cast<std::size_t>(std::ranges::count(pages, 1));
}

void evict(const ScratchFile& file, std::size_t bytes) {
  REQUIRE(fsync(file.descriptor()) == 0);
  REQUIRE(posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED) == 0);
  if (cached_pages(file, bytes) != 0) SKIP("the temporary folder's files are always in memory");
}

TEST_CASE("a file range of any offset and size is exact both ways, however it travels") {
  const IoMode mode = GENERATE(IoMode::automatic, IoMode::direct);
  const StagingOptions options = GENERATE(StagingOptions{}, StagingOptions{.max_bytes = 300 * kib},
                                          StagingOptions{.enabled = false});
  const FreshStaging staging(options);
  const Stream stream = Stream::create();
  auto expected = pattern<std::byte>(3 * mib + 77);
  const ScratchFile scratch(expected);
  const File file = File::open_for_update(scratch.path(), {.io_mode = mode});
  std::mt19937_64 random(1);
  for (const std::size_t size : {0UL, 1UL, 4095UL, 4096UL, 70'001UL, mib, expected.size() - 1}) {
    const std::size_t last = expected.size() - size;
    for (const std::size_t offset : {0UL, random() % last, last}) {
      CAPTURE(mode, options.max_bytes, options.enabled, size, offset);
      const auto part = std::span(expected).subspan(offset, size);
      DeviceBuffer<std::byte> device(size + 3, stream);
      copy_async(file.range(offset, size), device.subview(3, size), stream);
      CHECK(same_bytes(to_host(device.subview(3, size), stream), part));
      write_pattern(part, random());
      copy_async(part, device.subview(1, size), stream);
      copy_async(device.subview(1, size), file.range(offset, size), stream);
    }
    CHECK(same_bytes(scratch.contents(), expected));
  }
  CHECK(staging_stats().reserved_bytes <= options.max_bytes);
}

TEST_CASE("a file past 4 GiB is written and read, through less memory than the range has") {
  const FreshStaging staging({.max_bytes = 8 * mib});
  const Stream stream = Stream::create();
  const auto values = pattern<float>(5 * mib + 1);
  const std::size_t offset = 4 * gib - mib - 3;
  const ScratchFile scratch;
  const File file = File::create(scratch.path(), {GENERATE(IoMode::cached, IoMode::direct)});
  const FileRange range = file.range(offset, values.size() * sizeof(float));
  copy_sync(to_device(values, stream), range, stream);
  CHECK(file.size() == offset + range.size_bytes());
  CHECK(same_bytes(scratch.contents(offset), values));
  CHECK(same_bytes(to_host(to_device<float>(range, stream, Malloc()), stream), values));
  CHECK(staging_stats().peak_reserved_bytes <= 8 * mib);
}

TEST_CASE("a batch gathers and scatters ranges of several files, in few system calls or many") {
  const IoMode mode = GENERATE(IoMode::cached, IoMode::direct);
  const FreshStaging staging({.enabled = GENERATE(true, false)});
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(4 * mib);
  const ScratchFile first(values);
  const ScratchFile second(values);
  const ScratchFile written;
  const std::array in{File::open(first.path(), {mode}), File::open(second.path())};
  const File out = File::create(written.path(), {mode});
  DeviceBuffer<std::byte> device(8 * mib, stream);
  std::vector<std::byte> expected;
  CopyBatch load;
  CopyBatch save;
  std::mt19937_64 random(2);
  for (std::size_t i = 0, offset = 0; i < 300; ++i) {
    const std::size_t size = random() % (i % 50 == 0 ? 500 * kib : 9000) * (i % 7 != 3 ? 1 : 0);
    const std::size_t gap = std::array{0UL, 0UL, 100UL, random()}[random() % 4];
    offset = (offset + gap) % (values.size() - size);
    const auto view = device.subview(expected.size(), size);
    load.add(in[i / 100 % 2].range(offset, size), view);
    save.add(view, out.range(expected.size(), size));
    expected.insert(expected.end(), &values[offset], &values[offset + size]);
    offset += size;
  }
  CHECK(load.size() == 300);
  load.submit(stream);
  save.submit(stream);
  CHECK(same_bytes(to_host(device.subview(0, expected.size()), stream), expected));
  CHECK(same_bytes(written.contents(), expected));
}

TEST_CASE("a cold file stays in the page cache if it fits, unless the user says otherwise") {
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(6 * mib);
  const ScratchFile scratch(values);
  evict(scratch, values.size());
  const FileRange range = File::open(scratch.path()).range();
  CHECK(same_bytes(to_host(to_device(range, stream), stream), values));
  CHECK(cached_pages(scratch, values.size()) > 0);
  evict(scratch, values.size());
  CHECK(same_bytes(to_host(to_device(range.with_io_mode(IoMode::direct), stream), stream), values));
  CHECK(cached_pages(scratch, values.size()) == 0);

  REQUIRE(ftruncate(scratch.descriptor(), sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) == 0);
  CHECK(same_bytes(to_host(to_device(range, stream), stream), values));
  CHECK(cached_pages(scratch, values.size()) == 0);
  const auto device = to_device(range.with_io_mode(IoMode::cached), stream);
  CHECK(cached_pages(scratch, values.size()) > 0);

  copy_sync(device, File::create(scratch.path(), {IoMode::direct}).range(0, 6 * mib), stream);
  CHECK(cached_pages(scratch, values.size()) == 0);
  CHECK(same_bytes(scratch.contents(), values));
}

TEST_CASE("a File from a descriptor outlives it, whatever its flags") {
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(10'001);
  const ScratchFile scratch(values);
  const int descriptor = open(scratch.path().c_str(), O_RDONLY | GENERATE(0, O_DIRECT));
  if (descriptor < 0) SKIP("the temporary folder has no direct I/O");
  const File file = File::from_descriptor(descriptor);
  close(descriptor);
  CHECK(file.path() == std::filesystem::canonical(scratch.path()));
  CHECK(same_bytes(to_host(to_device(file.range().subrange(1, 10'000), stream), stream),
                   std::span(values).subspan(1)));
}

TEST_CASE("direct I/O is done without, on a file that has none") {
  const Stream stream = Stream::create();
  const File zeros = File::open("/dev/zero", {IoMode::direct});
  CHECK(to_host(to_device<int>(zeros.range(8, 4000), stream), stream) == std::vector<int>(1000));
}

TEST_CASE("what cannot be opened as a file is refused with its path and the cause") {
  const ScratchFile scratch;
  const std::string folder = std::filesystem::temp_directory_path();
  const std::string other = scratch.path() + ".pipe";
  CHECK_REFUSED(std::system_error, Mentions(other, "No such file"), File::open(other));
  CHECK_REFUSED(std::system_error, Mentions(folder, "Is a directory"), File::open(folder));
  CHECK_REFUSED(std::system_error, Mentions(folder, "Is a directory"), File::create(folder));
  CHECK_REFUSED(std::system_error, Mentions("descriptor -1"), File::from_descriptor(-1));
  REQUIRE(mkfifo(other.c_str(), 0600) == 0);
  CHECK_REFUSED(std::system_error, Mentions(other, "pipe, socket"), File::open(other));
  unlink(other.c_str());
}

TEST_CASE("a bad file copy is refused with the numbers, and changes nothing") {
  const Stream stream = Stream::create();
  const auto contents = pattern<std::byte>(1000);
  const ScratchFile scratch(contents);
  const std::string& path = scratch.path();
  const File file = File::open(path);
  const auto values = pattern<std::byte>(400, 2);
  auto device = to_device(values, stream);

  CHECK_REFUSED(std::invalid_argument, Mentions(path, 399, 400),
                copy_async(file.range(0, 399), device, stream));
  CHECK_REFUSED(std::system_error, Mentions(path, "offset 601", "ends after 1000"),
                copy_async(file.range(601, 400), device, stream));
  CHECK_REFUSED(std::system_error, Mentions(path, "ends after 1000"),
                to_device(file.range(0, 1024 * gib), stream));
  CHECK_REFUSED(std::invalid_argument, Mentions(path, 999, "4-byte"),
                to_device<float>(file.range(1, 999), stream));
  CHECK_REFUSED(std::system_error, Mentions(path, "only for reading"),
                copy_async(device, file.range(0, 400), stream));
  CHECK_REFUSED(std::out_of_range, Mentions(path, SIZE_MAX), file.range(2, SIZE_MAX));
  CHECK_REFUSED(std::out_of_range, Mentions(1000, 995), file.range().subrange(995, 6));
  CHECK_REFUSED(std::invalid_argument, Mentions("file", "captured"),
                Graph(stream.get(), [&] { copy_async(file.range(0, 400), device, stream); }));
  CopyBatch batch;
  batch.add(file.range(0, 200), device.subview(0, 200));
  batch.add(file.range(900, 200), device.subview(200, 200));
  CHECK_REFUSED(std::system_error, Mentions(path, "offset 900"), batch.submit(stream));
  REQUIRE(fcntl(scratch.descriptor(), F_SETFL, O_APPEND) == 0);
  CHECK_REFUSED(
      std::system_error, Mentions("O_APPEND"),
      copy_async(device, File::from_descriptor(scratch.descriptor()).range(0, 400), stream));

  CHECK(same_bytes(to_host(device, stream), values));
  CHECK(same_bytes(scratch.contents(), contents));
}

TEST_CASE("a file that shrinks during a copy, and a full disk, are errors") {
  const FreshStaging staging({.max_bytes = mib});
  const Stream stream = Stream::create();
  const ScratchFile scratch;
  REQUIRE(ftruncate(scratch.descriptor(), 8 * mib) == 0);
  DeviceBuffer<std::byte> device(8 * mib, stream);
  const auto shrink = [&](std::size_t, std::size_t) {
    REQUIRE(ftruncate(scratch.descriptor(), 5'000'000) == 0);
  };
  const File file = File::open(scratch.path(), {GENERATE(IoMode::cached, IoMode::direct)});
  CHECK_REFUSED(std::system_error, Mentions(scratch.path(), "offset", "ends after 5000000"),
                copy_sync(file.range().with_progress(shrink), device, stream));
  CHECK_REFUSED(std::system_error, Mentions("/dev/full", "offset", "No space left"),
                copy_sync(device, File::open_for_update("/dev/full").range(0, 8 * mib), stream));
  CHECK(staging_stats().live_bytes == 0);
}

TEST_CASE("progress rises to the range's size, and a callback that throws ends the copy") {
  const FreshStaging staging({.enabled = GENERATE(true, false), .max_bytes = mib});
  const Stream stream = Stream::create();
  const ScratchFile scratch;
  const std::size_t size = 3 * mib + 5;
  DeviceBuffer<std::byte> device(size, stream);
  std::vector<std::size_t> seen;
  const FileRange range =
      File::create(scratch.path()).range(7, size).with_progress([&](auto done, auto total) {
        CHECK(total == size);
        seen.push_back(done);
      });
  for (const bool reads : {false, true}) {
    seen.clear();
    reads ? copy_sync(range, device, stream) : copy_sync(device, range, stream);
    REQUIRE(seen.size() > 2);
    CHECK(std::ranges::adjacent_find(seen, std::greater_equal()) == seen.end());
    CHECK(seen.back() == size);
  }
  const auto cancel = [](std::size_t, std::size_t) { throw std::runtime_error("enough"); };
  CHECK_REFUSED(std::runtime_error, Mentions("enough"),
                copy_sync(range.with_progress(cancel), device, stream));
}

TEST_CASE("threads copy parts of one file at once, at the limit of staging memory") {
  const FreshStaging staging({.max_bytes = mib});
  const ScratchFile scratch;
  const File file = File::create(scratch.path());
  const auto work = [&](std::size_t thread) {
    const Stream stream = Stream::create();
    const auto values = pattern<std::byte>(mib + 11, thread);
    const FileRange range = file.range(thread * values.size(), values.size())
                                .with_io_mode(thread % 2 == 0 ? IoMode::cached : IoMode::direct);
    copy_async(to_device(values, stream), range, stream);
    const auto back = to_host(to_device(range, stream), stream);
    return std::memcmp(back.data(), values.data(), values.size()) == 0;
  };
  std::vector<std::future<bool>> threads;
  for (std::size_t i = 0; i < 12; ++i) threads.push_back(std::async(std::launch::async, work, i));
  for (auto& thread : threads) CHECK(thread.get());
}

}  // namespace
}  // namespace gpubuf::test
