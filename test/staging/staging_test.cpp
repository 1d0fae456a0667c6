// Copies that are large enough to be staged, and the host memory that must not be.
#include "support/staging.hpp"

#include <sys/mman.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdio>
#include <cstring>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <random>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/host_memory.hpp"
#include "support/messages.hpp"

namespace gpubuf::test {
namespace {

constexpr std::size_t guard_bytes = 256;

// Up and down again, each time between guard bytes.
void check_round_trip(std::span<std::byte> host, std::size_t size, std::size_t host_offset,
                      std::size_t device_offset, const Stream& stream) {
  CAPTURE(size, host_offset, device_offset);
  host = host.first(size + 2 * guard_bytes);
  const auto part = host.subspan(host_offset, size);
  DeviceBuffer<std::byte> device(host.size(), stream);
  fill_bytes_async(device, 0x11, stream);
  write_pattern(host, size);
  std::vector<std::byte> expected(host.size());
  std::memset(expected.data(), 0x11, expected.size());
  std::memcpy(&expected[device_offset], part.data(), size);

  copy_sync(part, device.subview(device_offset, size), stream);
  std::memset(host.data(), 0, host.size());
  REQUIRE_CUDA(cudaMemcpyAsync(host.data(), device.data(), host.size(), cudaMemcpyDefault, stream));
  stream.synchronize();
  CHECK(same_bytes(host, expected));

  std::memset(host.data(), 0x22, host.size());
  copy_sync(device.subview(device_offset, size), part, stream);
  std::memmove(&expected[host_offset], &expected[device_offset], size);
  std::memset(expected.data(), 0x22, host_offset);
  std::memset(&expected[host_offset + size], 0x22, expected.size() - host_offset - size);
  CHECK(same_bytes(host, expected));
}

bool survives_round_trip(std::size_t size, std::uint64_t seed) {
  const Stream stream = Stream::create();
  const auto values = pattern<Blob<1000>>(size / 1000, seed);
  const auto back = to_host(to_device(values, stream), stream);
  return std::memcmp(back.data(), values.data(), values.size() * 1000) == 0;
}

TEST_CASE("any size and alignment is exact, and nothing outside the destination is touched") {
  const HostKind kind = GENERATE(HostKind::pageable, HostKind::pooled, HostKind::registered);
  CAPTURE(kind);
  const Stream stream = Stream::create();
  const HostMemory host(kind, 17 * mib);
  std::mt19937_64 random(1);
  for (std::size_t power = 1; power <= 8 * mib; power *= 2) {
    for (const std::size_t size : {power - 1, power, power + 1, power + random() % power}) {
      check_round_trip(host.bytes(), size, random() % guard_bytes, random() % guard_bytes, stream);
    }
  }
}

TEST_CASE("staging stays within its bound, with any number of threads") {
  const std::size_t bound = GENERATE(std::size_t{1}, mib, 5 * mib + 1, 16 * mib);
  const unsigned threads = GENERATE(1U, 3U, 1000U);
  CAPTURE(bound, threads);
  const FreshStaging staging({.max_bytes = bound, .max_threads = threads});
  CHECK(staging_options().max_bytes == bound);
  CHECK(staging_options().max_threads == threads);
  const HostMemory host(HostKind::pageable, 20 * mib);
  check_round_trip(host.bytes(), 19 * mib + 13, 5, 3, Stream::create());
  CHECK(staging_stats().reserved_bytes <= bound);
}

TEST_CASE("a copy far larger than the staging memory needs no more of it") {
  skip_without_workers();
  const FreshStaging staging;
  CHECK(survives_round_trip(simulated() ? 160 * mib : 2 * gib, 1));
  CHECK(staging_stats().reserved_bytes > 0);
  CHECK(staging_stats().reserved_bytes <= 128 * mib);
}

TEST_CASE("turning staging off gives its memory back, and copies still work") {
  skip_without_workers();
  const FreshStaging staging;
  CHECK(survives_round_trip(8 * mib, 1));
  CHECK(staging_stats().reserved_bytes > 0);
  set_staging_options({.enabled = false});
  drain();
  CHECK_FALSE(staging_options().enabled);
  CHECK(survives_round_trip(8 * mib, 2));
  CHECK(staging_stats().reserved_bytes == 0);
}

TEST_CASE("pinned memory is never staged, whoever pinned it") {
  const FreshStaging staging;
  const Stream stream = Stream::create();
  const HostMemory host(GENERATE(HostKind::pooled, HostKind::cuda_allocated, HostKind::registered),
                        16 * mib);
  const auto part = host.bytes().subspan(100);
  DeviceBuffer<std::byte> device(part.size(), stream);
  write_pattern(part, 1);

  Hold hold(stream);
  copy_async(part, device, stream);
  copy_async(device.subview(0, 8 * mib), host.bytes().first(8 * mib), stream);
  hold.release();
  stream.synchronize();
  CHECK(same_bytes(host.bytes().first(8 * mib), pattern<std::byte>(8 * mib, 1)));
  CHECK(staging_stats().reserved_bytes == 0);
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a range that is only partly registered, or in two parts, is copied whole") {
  const std::size_t third = GENERATE(HostMemory::page_bytes, 2 * mib);
  const unsigned registered_thirds = GENERATE(0b001U, 0b100U, 0b010U, 0b101U, 0b111U);
  CAPTURE(third, registered_thirds);
  const Stream stream = Stream::create();
  const HostMemory host(HostKind::pageable, 3 * third);
  std::vector<std::shared_ptr<void>> registrations;
  for (unsigned i = 0; i < 3; ++i) {
    if ((registered_thirds >> i & 1) == 0) continue;
    void* const start = &host.bytes()[i * third];
    REQUIRE_CUDA(cudaHostRegister(start, third, cudaHostRegisterDefault));
    registrations.emplace_back(start, [](void* data) { cudaHostUnregister(data); });
  }

  write_pattern(host.bytes(), 1);
  DeviceBuffer<std::byte> device(3 * third, stream);
  const std::size_t pieces = GENERATE(1U, 64U);  // two of the 64 cross a boundary
  CAPTURE(pieces);
  CopyBatch up;
  CopyBatch down;
  for (std::size_t at = 0, size = 3 * third / pieces; at < 3 * third; at += size) {
    up.add(host.bytes().subspan(at, size), device.subview(at, size));
    down.add(device.subview(at, size), host.bytes().subspan(at, size));
  }
  pieces == 1 ? copy_async(host.bytes(), device, stream) : up.submit(stream);
  stream.synchronize();
  write_pattern(host.bytes(), 2);
  pieces == 1 ? copy_async(device, host.bytes(), stream) : down.submit(stream);
  stream.synchronize();
  CHECK(same_bytes(host.bytes(), pattern<std::byte>(3 * third, 1)));
  REQUIRE_CUDA(cudaGetLastError());
}

TEST_CASE("a short upload behind a busy stream returns once its bytes are staged") {
  skip_without_workers();
  const FreshStaging staging;
  const Stream stream = Stream::create();
  const auto [size, members] = GENERATE(std::pair(512 * kib, 1UL), std::pair(2 * mib, 1UL),
                                        std::pair(4 * kib, 4UL), std::pair(mib, 1024UL));
  CAPTURE(size, members);
  auto values = pattern<std::byte>(size);
  DeviceBuffer<std::byte> device(size, stream);
  CopyBatch batch;
  for (std::size_t at = 0, part = size / members; at < size; at += part)
    batch.add(std::span(values).subspan(at, part), device.subview(at, part));

  Hold hold(stream);
  fill_bytes_async(device, 0, stream);
  members == 1 ? copy_async(values, device, stream) : batch.submit(stream);
  write_pattern(values, 2);
  hold.release();
  CHECK(same_bytes(to_host(device, stream), pattern<std::byte>(size)));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a short upload still waits for earlier work on a registered page of its source") {
  skip_without_workers();
  const FreshStaging staging;
  const Stream stream = Stream::create();
  const HostMemory host(HostKind::pageable, mib);
  write_pattern(host.bytes(), 1);
  const auto page = host.bytes().subspan(mib / 2, HostMemory::page_bytes);
  REQUIRE_CUDA(cudaHostRegister(page.data(), page.size(), cudaHostRegisterDefault));
  const std::shared_ptr<void> registration(page.data(),
                                           [](void* data) { cudaHostUnregister(data); });
  const auto newer = to_device(pattern<std::byte>(page.size(), 2), stream);
  DeviceBuffer<std::byte> device(mib, stream);

  Hold hold(stream);
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    hold.release();
  });
  copy_async(newer, page, stream);
  copy_async(host.bytes(), device, stream);
  CHECK(same_bytes(to_host(device.subview(mib / 2, page.size()), stream),
                   pattern<std::byte>(page.size(), 2)));
}

TEST_CASE("a read-only file mapping works as a source") {
  const std::size_t size = GENERATE(std::size_t{1000}, 6 * mib + 5);
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(size);
  const std::shared_ptr<std::FILE> file(std::tmpfile(), [](std::FILE* open) { std::fclose(open); });
  REQUIRE(std::fwrite(values.data(), 1, size, file.get()) == size);
  REQUIRE(std::fflush(file.get()) == 0);
  void* const mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, fileno(file.get()), 0);
  REQUIRE(mapping != MAP_FAILED);

  const auto device = to_device(std::span(static_cast<const std::byte*>(mapping), size), stream);
  munmap(mapping, size);
  CHECK(same_bytes(to_host(device, stream), values));
}

TEST_CASE("threads can copy at once, while the staging options change") {
  const FreshStaging staging({.max_bytes = 8 * mib});
  const auto copy_often = [](std::size_t thread) {
    bool exact = true;
    for (std::size_t round = 0; round < 4; ++round) {
      exact &= survives_round_trip((1 + round) * mib + 1000 * thread, thread * 4 + round);
    }
    return exact;
  };
  std::vector<std::future<bool>> threads;
  for (std::size_t i = 0; i < 8; ++i)
    threads.push_back(std::async(std::launch::async, copy_often, i));
  const bool change_options = GENERATE(false, true);
  for (unsigned i = 0; i < 8; ++i) {
    if (change_options) set_staging_options({.max_bytes = (8 - i) * mib, .max_threads = i});
    CHECK(threads[i].get());
  }
  drain();
  CHECK(staging_stats().reserved_bytes <= staging_options().max_bytes);
}

}  // namespace
}  // namespace gpubuf::test
