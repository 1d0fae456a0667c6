#include "support/sim/alone.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#include <cctype>
#include <cstdlib>
#include <string>
#include <vector>

namespace gpubuf::test {

namespace {

// Punctuation has a meaning in Catch2's filters.
std::string filter_for(const std::string& name) {
  std::string filter;
  for (const char letter : name) {
    if (std::ispunct(static_cast<unsigned char>(letter)) != 0) filter += '\\';
    filter += letter;
  }
  return filter;
}

}  // namespace

bool ran_in_new_process() {
  if (std::getenv("GPUBUF_TEST_ALONE") != nullptr) return false;

  std::string marker = "GPUBUF_TEST_ALONE=1";
  std::vector<char*> environment{marker.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);

  std::string program = "/proc/self/exe";
  std::string filter = filter_for(Catch::getResultCapture().getCurrentTestName());
  char* const arguments[] = {program.data(), filter.data(), nullptr};

  pid_t child = 0;
  REQUIRE(posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments, environment.data()) ==
          0);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  return true;
}

}  // namespace gpubuf::test
