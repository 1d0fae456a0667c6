#include "support/runtime.hpp"

#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <cstdlib>
#include <gpubuf/gpubuf.hpp>
#include <vector>

#include "support/data.hpp"

namespace gpubuf::test {

namespace {

// The library's kernels and the driver's own, which copy and set memory.
void run_every_kernel() {
  const Stream stream = Stream::create();
  DeviceBuffer<Blob<24>, Owning, Malloc> memory(2048, stream);
  fill_async(memory, blob<24>(1), stream);
  fill_bytes_async(memory, 0, stream);
  copy_async(memory.subview(0, 1024), memory.subview(1024), stream);
  copy_2d_async(memory.subview(0, 1024), 32, memory.subview(1024), 32, 16, 32, stream);

  std::vector<Blob<24>> host(512);
  CopyBatch batch;
  for (std::size_t i = 0; i < 256; ++i) {
    batch.add(std::span(host).subspan(i, 1), memory.subview(i, 1));
    batch.add(memory.subview(256 + i, 1), std::span(host).subspan(256 + i, 1));
    batch.add(memory.subview(512 + i, 1), memory.subview(1024 + i, 1));
  }
  batch.submit(stream);
  stream.synchronize();
}

// Two things make a free stream wait for a held one: loading a kernel on its first launch, and
// sharing one of the driver's hardware queues, of which there are eight by default.
class PrepareForHolds : public Catch::EventListenerBase {
public:
  using EventListenerBase::EventListenerBase;

  void testRunStarting(const Catch::TestRunInfo&) override {
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    try {
      run_every_kernel();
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

}  // namespace gpubuf::test
