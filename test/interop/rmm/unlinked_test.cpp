// A program that has RMM's headers on its include path, but does not link RMM.
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/error.hpp>
#include <gpubuf/memory_resource.hpp>

TEST_CASE("with RMM's headers but not its library, a full pool throws OutOfMemory") {
  const gpubuf::PoolResource resource;
  CHECK_THROWS_AS(resource.allocate_sync(std::size_t{1} << 50), gpubuf::OutOfMemory);
}
