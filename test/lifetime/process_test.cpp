// Exit, fork, plug-ins and build modes. The programs are in test/programs.
#include "process.hpp"

#include <catch2/catch_test_macros.hpp>

namespace gpubuf::test::lifetime {

TEST_CASE("a program with buffers in static storage exits in silence", "[lifetime][process]") {
  require_child_processes();
  // A process takes a second to start on a GPU.
  for (int run = simulated() ? 200 : 2; run > 0; --run) {
    const std::string settings = "env GPUBUF_SIM=seed=" + std::to_string(run) + " ";
    REQUIRE(complaints_of(settings + program("static_buffers")) == "");
  }
}

TEST_CASE("a forked child runs its destructors and is refused new memory", "[lifetime][process]") {
  require_child_processes();
  // In the child, a leak checker complains of the threads that only the parent has.
  CHECK(complaints_of("env LSAN_OPTIONS=detect_leaks=0 " + program("fork")) == "");
}

TEST_CASE("a fork copies only the pinned regions that hold live blocks", "[lifetime][process]") {
  require_child_processes();
  CHECK(complaints_of(program("fork_pinned")) == "");
}

TEST_CASE("exit is silent while other threads are at work", "[lifetime][process]") {
  require_child_processes();
  for (int run = simulated() ? 10 : 3; run > 0; --run) {
    // The threads never get to their destructors.
    REQUIRE(complaints_of("env LSAN_OPTIONS=detect_leaks=0 " + program("exit_under_load")) == "");
  }
}

TEST_CASE("drain releases everything where no thread can be started", "[lifetime][process]") {
  require_child_processes();
  CHECK(complaints_of(program("no_threads")) == "");
}

TEST_CASE("source files in different default-stream modes share buffers", "[lifetime][process]") {
  require_child_processes();
  CHECK(complaints_of(program("stream_modes")) == "");
}

TEST_CASE("one plug-in frees what another allocated, and the counters balance",
          "[lifetime][process]") {
  require_child_processes();
  CHECK(complaints_of(program("two_plugins") + " " + program("maker", ".so") + " " +
                      program("freer", ".so")) == "");
}

}  // namespace gpubuf::test::lifetime
