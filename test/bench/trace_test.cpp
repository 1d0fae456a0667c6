#include "harness/trace.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sstream>

using namespace bench;
using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

namespace {

Trace read(const std::string& text) {
  std::istringstream input(text);
  return read_trace(input, "t");
}

}  // namespace

TEST_CASE("a trace reads the same however it was saved") {
  const std::string text = GENERATE(as<std::string>(),  //
                                    "a 0 100\na 1 50\nf 0\na 0 20\nf 0\nf 1\n",
                                    "a 0 100\r\na 1 50\r\nf 0\r\na 0 20\r\nf 0\r\nf 1",
                                    "a 0 100\ra 1 50\rf 0\ra 0 20\rf 0\rf 1\r",
                                    "\xEF\xBB\xBF# gpubuf-trace 1\na 0 100\na 1 50\nf 0\na 0 20\n",
                                    "\n  a\t0  100 \n\na 1 50 # bias\n#\nf 0\na 0 20\nf 0\nf 1\n\n",
                                    "a 99999999999 100\na 7 50\nf 99999999999\na 3 20\nf 3\nf 7\n");
  const Trace trace = read(text);
  CHECK(trace.operations ==
        std::vector<Operation>{{100, 0}, {50, 1}, {0, 0}, {20, 0}, {0, 0}, {0, 1}});
  CHECK(trace.slots == 2);
  CHECK(trace.peak_bytes == 150);
  CHECK(trace.streams == 1);
}

TEST_CASE("version 2 has streams, which are renumbered as they appear") {
  const Trace trace =
      read("\xEF\xBB\xBF# gpubuf-trace 2\r\na 0 8 70\r\na 1 9 3\r\nf 0\r\na 0 7 70");
  CHECK(trace.operations ==
        std::vector<Operation>{{8, 0, 0}, {9, 1, 1}, {0, 0}, {7, 0, 0}, {0, 0}, {0, 1}});
  CHECK(trace.streams == 2);
}

TEST_CASE("version 2 needs a stream for each allocation, and takes none for a free") {
  const auto [line, cause] = GENERATE(table<std::string, std::string>({
      {"a 1 8", "expected 'a SLOT BYTES STREAM' or 'f SLOT', not 'a 1 8'"},
      {"a 1 8 0x7f", "STREAM must be a whole number"},
      {"f 0 1", "expected"},
      {"# gpubuf-trace 1", "version 1 starts here"},
  }));
  CHECK_THROWS_WITH(read("# gpubuf-trace 2\na 0 8 0\n" + line),
                    StartsWith("t:3: ") && ContainsSubstring(cause));
}

TEST_CASE("a trace is refused at the line that has one stream too many") {
  std::string text = "# gpubuf-trace 2\n";
  for (int i = 0; i < 1024; ++i) text += "a 0 8 " + std::to_string(i) + "\nf 0\n";
  CHECK(read(text).streams == max_trace_streams);
  CHECK_THROWS_WITH(read(text + "a 0 8 1024\nnever read\n"),
                    "t:2050: a trace may have at most 1024 different streams");
}

TEST_CASE("an empty block in a trace is not taken for a free") {
  CHECK(read("a 0 0\nf 0\n").operations == std::vector<Operation>{{1, 0}, {0, 0}});
}

TEST_CASE("a malformed line is an error with its number and its cause") {
  const auto [line, cause] = GENERATE(table<std::string, std::string>({
      {"a 1", "expected 'a SLOT BYTES' or 'f SLOT', not 'a 1'"},
      {"f 0 8", "expected"},
      {"a,1,8", "expected"},
      {"a 1 -8", "BYTES must be a whole number"},
      {"a 1 1,024", "not '1,024'"},
      {"a 1 18446744073709551616", "below 2^64"},
      {"a 1 18446744073709551615", "overflow"},
      {"f x", "SLOT must be a whole number"},
      {"a 0 8", "slot 0 already holds a block"},
      {"f 1", "slot 1 holds no block"},
      {"# gpubuf-trace 2", "version 2"},
      {"# gpubuf-trace 3", "only 1 and 2 are known"},
      {"a 1 8 0", "starts with '# gpubuf-trace 2'"},
      {"a\0 \0"s, "UTF-16"},
  }));
  CHECK_THROWS_WITH(read("a 0 8\r\n\r\n" + line + "\r\n"),
                    StartsWith("t:3: ") && ContainsSubstring(cause));
}

TEST_CASE("a trace that is empty, missing or a folder is an error with its name") {
  CHECK_THROWS_WITH(read("# nothing\n"), "t: holds no allocation");
  CHECK_THROWS_WITH(read_trace("no/such.trace"), StartsWith("no/such.trace: "));
  CHECK_THROWS_WITH(read_trace("."), ".: cannot be read as a file");
}
