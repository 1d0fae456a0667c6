// A buffer that is appended to, 1 to 8 MiB at a time, until it has 4 GiB.
#include <algorithm>
#include <cstring>
#include <gpubuf/growable.hpp>
#include <numeric>
#include <random>
#include <stdexcept>

#include "groups/groups.hpp"
#include "load/trial.hpp"
#include "support/mapped_range.hpp"

namespace bench {
namespace {

constexpr std::size_t final_bytes = 4 * gib;
constexpr std::size_t largest_piece = 8 * mib;

class Appends {
public:
  Appends() {
    std::mt19937 random(1);
    for (std::size_t total = 0; total < final_bytes; total += sizes_.back()) {
      sizes_.push_back(std::min(final_bytes - total, (1024 + random() % 7168) * kib));
    }
    std::ranges::generate(pattern_, [&] { return static_cast<std::byte>(random()); });
    source = to_device(pattern_, stream);
    stream.synchronize();
  }

  /// `append` is given the size so far and the bytes to add, and returns where the buffer is.
  template <std::invocable<std::size_t, std::size_t> Append, std::invocable Reserved>
  [[nodiscard]] load::Outcome run(Append append, Reserved peak_reserved) const {
    const std::byte* data = nullptr;
    const Timing timing = timed([&] {
      std::size_t size = 0;
      for (const std::size_t bytes : sizes_)
        data = append(std::exchange(size, size + bytes), bytes);
      stream.synchronize();
    });
    verify(data);
    return {.seconds = timing.wall,
            .reserved_over_live = load::ratio(peak_reserved(), final_bytes)};
  }

  const gpubuf::Stream stream = gpubuf::Stream::create();
  gpubuf::DeviceBuffer<std::byte> source;

private:
  void verify(const std::byte* data) const {
    const PinnedMemory seen = malloc_pinned(largest_piece);
    for (const std::size_t bytes : sizes_) {
      copy_and_wait(seen.get(), std::exchange(data, data + bytes), bytes, cudaMemcpyDeviceToHost);
      if (std::memcmp(seen.get(), pattern_.data(), bytes) != 0)
        throw std::runtime_error("an appended piece has wrong bytes");
    }
  }

  std::vector<std::size_t> sizes_;
  std::vector<std::byte> pattern_ = std::vector<std::byte>(largest_piece);
};

load::Outcome with_growable(const Appends& appends) {
  const gpubuf::DevicePool pool;
  gpubuf::DeviceBuffer<std::byte, gpubuf::Owning, gpubuf::Growable> x(0, appends.stream,
                                                                      {.pool = pool});
  return appends.run(
      [&](std::size_t, std::size_t bytes) {
        append(x, appends.source.subview(0, bytes), appends.stream);
        return x.data();
      },
      [&] { return pool.stats().peak_reserved_bytes; });
}

load::Outcome with_resize(const Appends& appends) {
  const gpubuf::DevicePool pool;
  gpubuf::DeviceBuffer<std::byte> x(0, appends.stream, pool);
  return appends.run(
      [&](std::size_t size, std::size_t bytes) {
        x.resize(size + bytes);
        copy_async(appends.source.subview(0, bytes), x.subview(size), appends.stream);
        return x.data();
      },
      [&] { return pool.stats().peak_reserved_bytes; });
}

load::Outcome mapped_by_hand(const Appends& appends) {
  MappedRange range(final_bytes, 32 * mib);
  return appends.run(
      [&](std::size_t size, std::size_t bytes) {
        range.grow_to(size + bytes);
        copy_on(appends.stream, range.data() + size, appends.source.data(), bytes);
        return range.data();
      },
      [&] { return range.mapped(); });
}

load::Outcome with_doubling(const Appends& appends) {
  const DriverPool pool = make_driver_pool();
  std::byte* data = nullptr;
  std::size_t capacity = 0;
  const auto free = [&](void* old) { check(cudaFreeAsync(old, appends.stream), "cudaFreeAsync"); };
  const load::Outcome outcome = appends.run(
      [&](std::size_t size, std::size_t bytes) {
        if (size + bytes > capacity) {
          capacity = std::max(2 * capacity, largest_piece);
          std::byte* const old = std::exchange(
              data, static_cast<std::byte*>(malloc_async(capacity, pool.get(), appends.stream)));
          if (old != nullptr) copy_on(appends.stream, data, old, size), free(old);
        }
        copy_on(appends.stream, data + size, appends.source.data(), bytes);
        return data;
      },
      [&] { return pool_bytes(pool.get(), cudaMemPoolAttrReservedMemHigh); });
  free(data);
  return outcome;
}

}  // namespace

void run_growth(Report& report) {
  report.row("growth/append/4GiB", final_bytes, [] {
    const Appends appends;
    return load::compare({{"gpubuf Growable", [&] { return with_growable(appends); }},
                          {"gpubuf resize", [&] { return with_resize(appends); }},
                          {"mapped by hand", [&] { return mapped_by_hand(appends); }},
                          {"cudaMallocAsync doubling", [&] { return with_doubling(appends); }}},
                         3);
  });
}

}  // namespace bench
