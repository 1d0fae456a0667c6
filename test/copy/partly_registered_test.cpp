// Host ranges that CUDA itself refuses, on every route.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <gpubuf/gpubuf.hpp>

#include "support/data.hpp"
#include "support/host_memory.hpp"
#include "support/staging.hpp"

namespace gpubuf::test {
namespace {

TEST_CASE("a half registered range is copied whole, in rows and in a batch, staged or not") {
  const FreshStaging staging({.enabled = GENERATE(true, false)});
  constexpr std::size_t half = HostMemory::page_bytes;
  const HostMemory host(HostKind::pageable, 2 * half);
  void* const start = &host.bytes()[GENERATE(0U, 1U) * half];
  REQUIRE_CUDA(cudaHostRegister(start, half, cudaHostRegisterDefault));
  const std::shared_ptr<void> registration(start, [](void* data) { cudaHostUnregister(data); });
  const Stream stream = Stream::create();
  DeviceBuffer<std::byte> device(2 * half, stream);

  const int route = GENERATE(0, 1, 2, 3);
  CAPTURE(route);
  const auto copy = [&](auto from, auto to, auto rest_of) {
    if (route == 0) return copy_async(from, to, stream);
    if (route == 1) {
      CopyBatch batch;
      batch.add(from, to);
      return batch.submit(stream);
    }
    // Two interleaved sets of rows. With the wider pitch, one row lies across the boundary.
    const std::size_t pitch = route == 2 ? 128 : 2 * half;
    const std::size_t left = pitch * 3 / 4;
    copy_2d_async(from, pitch, to, pitch, left, 2 * half / pitch, stream);
    const auto [from_rest, to_rest] = rest_of(left);
    copy_2d_async(from_rest, pitch, to_rest, pitch, pitch - left, 2 * half / pitch, stream);
  };
  write_pattern(host.bytes(), 1);
  copy(host.bytes(), device.view(),
       [&](std::size_t at) { return std::pair(host.bytes().subspan(at), device.subview(at)); });
  stream.synchronize();
  write_pattern(host.bytes(), 2);
  copy(device.view(), host.bytes(),
       [&](std::size_t at) { return std::pair(device.subview(at), host.bytes().subspan(at)); });
  stream.synchronize();
  CHECK(same_bytes(host.bytes(), pattern<std::byte>(2 * half, 1)));
  REQUIRE_CUDA(cudaGetLastError());
}

}  // namespace
}  // namespace gpubuf::test
