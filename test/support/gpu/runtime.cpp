#include "support/runtime.hpp"

#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <cstdlib>
#include <gpubuf/gpubuf.hpp>

#include "support/hold.hpp"

namespace gpubuf::test {

namespace {

// A free stream waits for a held one if they share one of the driver's hardware queues, of which
// there are eight by default.
class PrepareForHolds : public Catch::EventListenerBase {
public:
  using EventListenerBase::EventListenerBase;

  void testRunStarting(const Catch::TestRunInfo&) override {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    try {
      // The library loads its kernels here, and the hold's is loaded at its first launch.
      const Stream stream = Stream::create();
      Hold{stream}.release();
      stream.synchronize();
    } catch (const std::exception&) {
      // The cases meet the same error, and report it under their own names.
    }
  }

  // A pool that is torn down in the background waits for the device, and so for the next hold.
  void testCasePartialEnded(const Catch::TestCaseStats&, std::uint64_t) override { drain(); }
};

CATCH_REGISTER_LISTENER(PrepareForHolds)

}  // namespace

bool simulated() noexcept { return false; }

void confine_to_this_thread(cudaStream_t) {}

}  // namespace gpubuf::test
