#include "harness/options.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace bench;
using Catch::Matchers::ContainsSubstring;

namespace {

Options parse(const std::vector<std::string_view>& arguments) { return parse_options(arguments); }

}  // namespace

TEST_CASE("a row must be in one of the groups and match one of the filters") {
  CHECK(parse({}).selects("jobs/pipeline"));
  const Options options = parse({"--group", "batch,policy", "--filter", "4KiB", "--filter=256B"});
  CHECK(options.selects("policy/4KiB"));
  CHECK(options.selects("batch/pageable/up/hot/256B"));
  CHECK_FALSE(options.selects("policy/64MiB"));
  CHECK_FALSE(options.selects("transfer/single/up/cold/4KiB"));
}

TEST_CASE("a quick run has a few rows, and any trace that was given") {
  const Options options = parse({"--quick"});
  CHECK(options.selects("transfer/single/up/cold/256MiB"));
  CHECK(options.selects("alloc/trace/mine"));
  CHECK_FALSE(options.selects("transfer/single/up/cold/1GiB"));
}

TEST_CASE("JSON goes to a file if one is named, and otherwise to standard output") {
  CHECK_FALSE(parse({}).json);
  CHECK(parse({"--json", "out.json"}).json == "out.json");
  CHECK(parse({"--json=out.json"}).json == "out.json");
  CHECK(parse({"--json"}).json == "");
  CHECK(parse({"--json", "-"}).json == "");
  const Options options = parse({"--json", "--list"});
  CHECK((options.json == "" && options.list));
}

TEST_CASE("every trace on the command line is kept") {
  CHECK(parse({"--trace", "a=b", "--trace=c"}).traces == std::vector<std::string>{"a=b", "c"});
}

TEST_CASE("a bad argument is named") {
  CHECK_THROWS_WITH(parse({"--fast"}), ContainsSubstring("'--fast'"));
  CHECK_THROWS_WITH(parse({"--quick=no"}), ContainsSubstring("'--quick=no'"));
  CHECK_THROWS_WITH(parse({"--trace", "--quick"}), "--trace needs a value");
  CHECK_THROWS_WITH(parse({"--group", "alloc,copy"}), ContainsSubstring("no group 'copy'"));
}
