// What needs a process of its own. The hidden cases are the programs that the others start.
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdio>
#include <filesystem>

#include <csignal>
#include "simulator_fixture.hpp"

using namespace simulator_test;
using Catch::Matchers::ContainsSubstring;

namespace {

struct Outcome {
  int status = 0;
  std::string output;
};

Outcome run_hidden_case(const std::string& name, const std::string& settings = "") {
  const std::string command = "ulimit -c 0; GPUBUF_SIM='" + settings + "' exec '" +
                              std::filesystem::read_symlink("/proc/self/exe").string() + "' '" +
                              name + "' 2>&1";
  FILE* const pipe = popen(command.c_str(), "r");
  REQUIRE(pipe != nullptr);
  Outcome outcome;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) {
    outcome.output += static_cast<char>(letter);
  }
  outcome.status = pclose(pipe);
  return outcome;
}

// Catch2's handler allocates, and TSan's report of that hangs on the handler's small stack.
void die_at_once_of(int signal) { std::signal(signal, SIG_DFL); }

}  // namespace

TEST_CASE("child: settings", "[.]") {
  int count = 0;
  int pools = 1;
  std::size_t total = 0;
  REQUIRE_CUDA(cudaGetDeviceCount(&count));
  REQUIRE_CUDA(cudaDeviceGetAttribute(&pools, cudaDevAttrMemoryPoolsSupported, 1));
  REQUIRE_CUDA(cudaMemGetInfo(nullptr, &total));
  CHECK(count == 2);
  CHECK(pools == 0);
  CHECK(total == 64 * mib);
}

TEST_CASE("settings come from the environment, and a wrong one is explained", "[sim]") {
  CHECK(run_hidden_case("child: settings", "devices=2,seed=7,memory_pools=0,memory_limit=64M")
            .status == 0);
  CHECK(run_hidden_case("child: settings", " devices = 2, seed=7 ,memory_pools=0,memory_limit=64M,")
            .status == 0);
  const Outcome unknown = run_hidden_case("child: settings", "devices=2,gpus=2");
  CHECK(WEXITSTATUS(unknown.status) == 2);
  CHECK_THAT(unknown.output, ContainsSubstring("\"gpus=2\": unknown word; the words are devices"));
  CHECK_THAT(run_hidden_case("child: settings", "devices=17").output,
             ContainsSubstring("from 0 to 16"));
}

TEST_CASE("child: double free", "[.]") {
  die_at_once_of(SIGABRT);
  auto* const memory = Simulator::device_memory(16);
  REQUIRE_CUDA(cudaFree(memory));
  cudaFree(memory);
}

TEST_CASE("by default a violation ends the program with a message", "[sim]") {
  const Outcome outcome = run_hidden_case("child: double free");
  CHECK(outcome.status != 0);
  CHECK_THAT(outcome.output, ContainsSubstring("gpubuf::sim: cudaFree: 0x") &&
                                 ContainsSubstring("was already freed"));
}

TEST_CASE("child: host read", "[.]") {
  die_at_once_of(SIGSEGV);
  const volatile std::byte* const memory = Simulator::device_memory(16);
  std::fputs("allocated\n", stderr);
  std::fprintf(stderr, "value %d\n", static_cast<int>(*memory));
}

TEST_CASE("the host cannot read device memory", "[sim]") {
  const Outcome outcome = run_hidden_case("child: host read");
  CHECK(outcome.status != 0);
  CHECK_THAT(outcome.output, ContainsSubstring("allocated"));
}

TEST_CASE("child: exit", "[.]") {
  static struct Late {
    ~Late() {
      void* memory = nullptr;
      if (cudaMallocAsync(&memory, 16, cudaStreamPerThread) == cudaSuccess &&
          cudaStreamSynchronize(cudaStreamPerThread) == cudaSuccess) {
        std::puts("late calls worked");
      }
    }
  } late;
  cudaStream_t stream = nullptr;
  REQUIRE_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  static const Hold* const never_released = new Hold(stream);
  REQUIRE(eventually([] { return never_released->entered(); }));
}

TEST_CASE("a program can call from a static destructor and exit on a held stream", "[sim]") {
  const Outcome outcome = run_hidden_case("child: exit");
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.output, ContainsSubstring("late calls worked"));
}

TEST_CASE_METHOD(Simulator, "a call in a forked child is a violation", "[sim]") {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const bool refused = cudaStreamQuery(a) == cudaErrorInitializationError;
    _exit(refused && violations() == Kinds{Kind::call_after_fork} ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}
