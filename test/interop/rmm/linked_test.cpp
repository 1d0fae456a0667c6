// A program that links RMM.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <gpubuf/memory_resource.hpp>
#include <rmm/error.hpp>
#include <stdexcept>

#include "support/errors.hpp"

void* allocate_without_rmm_headers(const gpubuf::PoolResource& resource, std::size_t bytes);

namespace gpubuf::test {
namespace {

constexpr std::size_t pebibyte = std::size_t{1} << 50;

TEST_CASE("a request that is too large throws rmm::out_of_memory, with the pool's message") {
  const std::size_t bytes = GENERATE(+pebibyte, SIZE_MAX);
  const PoolResource resource;
  const std::string message =
      message_of<rmm::out_of_memory>([&] { return resource.allocate_sync(bytes); });
  CHECK(message.find("out_of_memory") != std::string::npos);
  CHECK(message.find("gpubuf: ") != std::string::npos);
  CHECK_THROWS_AS(resource.allocate(cuda::stream_ref(cudaStream_t{}), bytes), rmm::out_of_memory);
  CHECK_THROWS_AS(allocate_without_rmm_headers(resource, bytes), rmm::out_of_memory);
}

TEST_CASE("RMM's exception is still a standard one, and has gpubuf's own nested in it") {
  const PoolResource resource;
  CHECK_THROWS_AS(resource.allocate_sync(pebibyte), std::bad_alloc);
  const auto unwrap = [&](std::size_t bytes, std::size_t alignment) {
    try {
      static_cast<void>(resource.allocate_sync(bytes, alignment));
    } catch (const std::exception& error) {
      std::rethrow_if_nested(error);
    }
  };
  CHECK_THROWS_AS(unwrap(pebibyte, 256), OutOfMemory);
  CHECK_THROWS_AS(unwrap(SIZE_MAX, 256), std::length_error);
  CHECK_THROWS_AS(unwrap(1, 3), std::invalid_argument);
}

TEST_CASE("a bad alignment is an rmm::bad_alloc, but not one that spilling could mend") {
  try {
    static_cast<void>(PoolResource().allocate_sync(1, 3));
    FAIL("nothing was thrown");
  } catch (const rmm::bad_alloc& error) {
    CHECK(dynamic_cast<const rmm::out_of_memory*>(&error) == nullptr);
  }
}

}  // namespace
}  // namespace gpubuf::test
