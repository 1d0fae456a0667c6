// The staging ring picks among these by the CPU and its cores, so a copy alone may not meet them
// all.
#include "staging/move_bytes.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>
#include <vector>

#include "support/data.hpp"

namespace gpubuf::test {

TEST_CASE("every way of moving bytes is exact at any size and alignment") {
  using enum detail::Caching;
  const auto caching = GENERATE(plain, stream, stream_demote_source, demote_destination);
  constexpr std::size_t room = 70'000;
  const auto source = pattern<std::byte>(room);
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const std::size_t from = random() % 128;
    const std::size_t to = random() % 128;
    const std::size_t bytes = random() % (round % 2 == 0 ? 5000 : room - 128);
    std::vector<std::byte> expected(room);
    std::copy_n(source.data() + from, bytes, expected.data() + to);
    std::vector<std::byte> result(room);
    detail::move_bytes(result.data() + to, source.data() + from, bytes, caching);
    REQUIRE(same_bytes(result, expected));
  }
}

}  // namespace gpubuf::test
