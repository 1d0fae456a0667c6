// The same programs under all of the simulator's checks.
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <cstdio>
#include <cstdlib>
#include <gpubuf/sim.hpp>
#include <optional>

#include "model/runner.hpp"

namespace gpubuf::test::model {
namespace {

std::atomic<std::uint64_t> latest_seed = 0;

class Strict {
public:
  static constexpr int devices = 2;

  Strict() {
    cudaGetDeviceCount(&devices_before_);
    sim::set_device_count(devices);
    sim::set_race_detection(true);
    handler_before_ = sim::set_violation_handler([](const sim::Violation& violation) {
      std::fprintf(stderr, "GPUBUF_MODEL_SEED=%s: %s\n", std::to_string(latest_seed).c_str(),
                   violation.message.c_str());
      std::abort();
    });
  }
  Strict(const Strict&) = delete;
  Strict& operator=(const Strict&) = delete;
  ~Strict() {
    sim::set_violation_handler(handler_before_);
    sim::set_seed(std::nullopt);
    sim::set_race_detection(false);
    sim::set_device_count(devices_before_);
  }

  // Every other program runs as late as possible, which is the harshest order on its own.
  static void schedule(std::uint64_t seed) {
    latest_seed = seed;
    sim::set_seed(seed % 2 == 0 ? std::optional(seed) : std::nullopt);
  }

private:
  int devices_before_ = 1;
  sim::ViolationHandler handler_before_;
};

}  // namespace

TEST_CASE_METHOD(Strict, "random programs on two devices break no rule of order", "[model]") {
  CHECK(run_programs({.devices = devices, .quick_programs = 1000, .before_program = schedule}) ==
        "");
}

// The seed that a violation prints here is only near the one that failed.
TEST_CASE_METHOD(Strict, "random programs that run at once break no rule of order", "[model]") {
  CHECK(
      run_programs(
          {.devices = devices, .threads = 4, .quick_programs = 400, .before_program = schedule}) ==
      "");
}

}  // namespace gpubuf::test::model
