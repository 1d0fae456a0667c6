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

TEST_CASE("groups add up, and the last JSON file counts") {
  const Options options = parse({"--group=alloc", "--json", "--group", "jobs,batch", "--json=b"});
  CHECK(options.groups == std::vector<std::string>{"alloc", "jobs", "batch"});
  CHECK(options.json == "b");
  CHECK(parse({"--json", "a", "--json"}).json == "");
}

TEST_CASE("a value is taken as it stands") {
  CHECK(parse({"--filter", "-core", "--filter", "[a,b]"}).filters ==
        std::vector<std::string>{"-core", "[a,b]"});
}

TEST_CASE("the help names every option") {
  CHECK((parse({"-h"}).help && parse({"--help", "--help"}).help));
  for (const char* name : {"--group", "--filter", "--trace", "--quick", "--json", "--list"}) {
    CHECK_THAT(usage(), ContainsSubstring(name));
  }
}

TEST_CASE("a missing or stray value is an invalid argument") {
  CHECK_THROWS_AS(parse({"--trace"}), std::invalid_argument);
  CHECK_THROWS_AS(parse({"--filter", ""}), std::invalid_argument);
  CHECK_THROWS_AS(parse({"--trace", "a", "b"}), std::invalid_argument);
  CHECK_THROWS_AS(parse({"--json", "a", "b"}), std::invalid_argument);
}

TEST_CASE("a bad argument is named") {
  CHECK_THROWS_WITH(parse({"--fast"}), ContainsSubstring("'--fast'"));
  CHECK_THROWS_WITH(parse({"--quick=no"}), ContainsSubstring("'--quick=no'"));
  CHECK_THROWS_WITH(parse({"--trace", "--quick"}), "--trace needs a value");
  CHECK_THROWS_WITH(parse({"--group", "alloc,copy"}), ContainsSubstring("no group 'copy'"));
}
