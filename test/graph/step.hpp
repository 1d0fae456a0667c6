// Work with temporaries whose result shows whether any two of them have shared memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/graph.hpp>
#include <random>
#include <vector>

#include "support/runtime.hpp"

namespace gpubuf::test {

/// Layers of temporaries that each pass a few words on to the next. Every temporary is marked at
/// both ends while the one before is still to be read.
class Step {
public:
  static constexpr std::size_t words = 16;

  Step(const Stream& stream, DevicePool pool, std::size_t largest_bytes, int layers = 24)
      : stream_(stream), pool_(std::move(pool)), largest_(largest_bytes), layers_(layers) {}

  /// With a `side`, a quarter of the temporaries are made and used there.
  void run(std::size_t eighths, const Stream* side = nullptr) {
    std::mt19937 random(1);
    DeviceBuffer<int> x = next(input_, random, eighths, stream_);
    for (int layer = 0; layer < layers_; ++layer) {
      DeviceBuffer<int> forked;
      if (side != nullptr) {
        side->wait(stream_);
        forked = next(next(x, random, eighths, *side), random, eighths, *side);
      }
      const DeviceBuffer<int> residual = std::move(x);
      x = next(residual, random, eighths, stream_);
      for (int i = 1; i < (side != nullptr ? 6 : 8); ++i) x = next(x, random, eighths, stream_);
      if (side != nullptr) stream_.wait(*side);
      copy_async((side != nullptr ? forked : residual).subview(0, words / 2),
                 x.subview(0, words / 2), stream_);
    }
    copy_async(x.subview(0, words), output_, stream_);
  }

  /// Whether `launch` carries `value` through.
  template <std::invocable Launch>
  [[nodiscard]] bool carries(int value, Launch launch) {
    fill_async(input_, value, stream_);
    launch();
    return std::ranges::count(to_host(output_, stream_), value) == words;
  }

private:
  DeviceBuffer<int> next(const DeviceBuffer<int>& from, std::mt19937& random, std::size_t eighths,
                         const Stream& stream) const {
    const std::size_t bytes = (largest_ >> random() % 7) / 8 * eighths;
    DeviceBuffer<int> to(bytes / sizeof(int), stream, pool_);
    fill_async(to.subview(0, words), -1, stream);
    fill_async(to.subview(to.size() - words), -1, stream);
    copy_async(from.subview(0, words), to.subview(0, words), stream);
    return to;
  }

  Stream stream_;
  DevicePool pool_;
  std::size_t largest_;
  int layers_;
  DeviceBuffer<int> input_{words, stream_};
  DeviceBuffer<int> output_{words, stream_};
};

}  // namespace gpubuf::test
