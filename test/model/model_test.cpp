// Random programs against a CPU model, on either runtime.
#include <catch2/catch_test_macros.hpp>
#include <cstdio>
#include <cstdlib>

#include "program.hpp"
#include "runner.hpp"
#include "support/errors.hpp"

namespace gpubuf::test::model {
namespace {

std::optional<std::uint64_t> setting(const char* name) {
  const char* const text = std::getenv(name);
  if (text == nullptr) return std::nullopt;
  char* end = nullptr;
  const std::uint64_t value = std::strtoull(text, &end, 10);
  if (end == text || *end != '\0') throw std::invalid_argument(name + std::string(": no number"));
  return value;
}

std::string run_program(std::uint64_t seed, int devices, ErrorRecorder& errors) {
  Program program(seed, devices);
  try {
    program.run();
    for (const std::string& message : errors.take()) throw std::runtime_error(message);
    return {};
  } catch (const std::exception& error) {
    const std::string failure = "GPUBUF_MODEL_SEED=" + std::to_string(seed) + ": " + error.what() +
                                "\nafter" + program.log();
    // Printed now, since what the program left behind may not survive its destructor.
    std::fprintf(stderr, "%s\n", failure.c_str());
    return failure;
  }
}

}  // namespace

std::string run_programs(const Run& run) {
  using Clock = std::chrono::steady_clock;
  const auto first_seed = setting("GPUBUF_MODEL_SEED");
  const auto seconds = setting("GPUBUF_MODEL_SECONDS");
  const auto wanted = setting("GPUBUF_MODEL_PROGRAMS");
  const std::uint64_t programs = wanted.value_or(seconds      ? UINT64_MAX
                                                 : first_seed ? 1
                                                              : run.quick_programs);
  const auto deadline =
      seconds ? Clock::now() + std::chrono::seconds(*seconds) : Clock::time_point::max();

  ErrorRecorder errors;
  std::atomic<std::uint64_t> started = 0;
  std::atomic<std::uint64_t> passed = 0;
  std::atomic<bool> failed = false;
  const auto work = [&]() -> std::string {
    for (std::uint64_t i = 0; !failed && Clock::now() < deadline && (i = started++) < programs;) {
      const std::uint64_t seed = first_seed.value_or(1) + i;
      run.before_program(seed);
      if (std::string failure = run_program(seed, run.devices, errors); !failure.empty()) {
        failed = true;
        return failure;
      }
      ++passed;
    }
    return {};
  };
  std::vector<std::future<std::string>> others(run.threads - 1);
  for (auto& other : others) other = std::async(std::launch::async, work);
  std::string failures = work();
  for (auto& other : others) failures += other.get();
  if (seconds || wanted) std::printf("%s programs passed\n", std::to_string(passed).c_str());
  return failures;
}

TEST_CASE("random programs agree with the CPU model", "[model]") {
  int devices = 0;
  REQUIRE_CUDA(cudaGetDeviceCount(&devices));
  CHECK(run_programs({.devices = std::min(devices, 2), .quick_programs = 100}) == "");
}

}  // namespace gpubuf::test::model
