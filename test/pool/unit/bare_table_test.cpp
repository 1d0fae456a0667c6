#include "pool/bare_table.hpp"

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <random>

namespace gpubuf::detail {

TEST_CASE("the table of bare blocks agrees with a std::map") {
  std::mt19937 random(1);
  std::array<PoolBlock, 3> blocks;
  BareTable table;
  std::map<const void*, PoolBlock*> model;
  for (int step = 0; step < 20'000; ++step) {
    const void* const data = to_pointer(512 * (1 + random() % 300));
    const bool is_known = model.contains(data);
    REQUIRE(table.find(data) == (is_known ? model[data] : nullptr));
    if (is_known && random() % 2 == 0) {
      table.erase(data);
      model.erase(data);
    } else {
      PoolBlock& block = blocks[random() % blocks.size()];
      REQUIRE(table.insert(data, block) == model.emplace(data, &block).second);
    }
  }
}

}  // namespace gpubuf::detail
