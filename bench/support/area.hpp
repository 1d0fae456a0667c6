// The large buffers that all copies share, and the check that a copy is exact.
#pragma once

#include <cstddef>
#include <functional>
#include <gpubuf/gpubuf.hpp>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "support/crew.hpp"
#include "support/cuda.hpp"

namespace bench {

enum class Direction { up, down, across };
enum class Cache { cold, hot };

[[nodiscard]] const char* name_of(Direction direction);
[[nodiscard]] const char* name_of(Cache cache);

/// Equal pieces that a copy is to write.
struct Destination {
  std::byte* data;  ///< the first piece
  bool on_device;
  std::size_t offset;  ///< of the first piece in the pattern; a multiple of 8
  std::size_t bytes;
  std::size_t count = 1;
  std::size_t stride = 0;

  [[nodiscard]] std::size_t extent() const { return (count - 1) * stride + bytes; }
};

/// Walks through [0, limit), so that a range has left the CPU's caches before its next turn.
class Walk {
public:
  /// A hot walk stays at 0.
  [[nodiscard]] std::size_t next(std::size_t bytes, std::size_t limit, Cache cache);

private:
  std::size_t offset_ = 0;
};

/// Every buffer holds the same pattern, and every copy keeps its offset, so all stay as they are.
class Area {
public:
  static constexpr std::size_t bytes = gib;

  Area();
  ~Area();

  /// Wipes the destinations, runs `copy`, and throws unless every piece has come back.
  void verify(const std::vector<Destination>& destinations, const std::function<void()>& copy);
  /// Throws unless this host memory holds the pattern.
  void expect_pattern(const Destination& pieces);

  /// A buffer of the pool with a part of the pattern.
  [[nodiscard]] gpubuf::DeviceBuffer<std::byte> clone(std::size_t offset, std::size_t size,
                                                      const gpubuf::Stream& home) const;

  Crew crew{8};
  Walk walk;
  gpubuf::Stream stream = gpubuf::Stream::create();
  gpubuf::DevicePool device_pool;
  gpubuf::PinnedPool pinned_pool;

  std::unique_ptr<std::byte[]> pageable;  ///< from the heap, like a std::vector's
  PinnedMemory driver_pinned;
  gpubuf::PinnedBuffer<std::byte> our_pinned;
  DeviceMemory reference;  ///< never a destination
  DeviceMemory driver_device;
  gpubuf::DeviceBuffer<std::byte> our_device;

private:
  void fill(std::byte* data, std::size_t offset, std::size_t size);
  void restore(const Destination& destination);
};

/// Makes the area when a row first needs it.
class LazyArea {
public:
  Area& get() { return area_ ? *area_ : area_.emplace(); }

private:
  std::optional<Area> area_;
};

/// Brings a range into the caller's cache, as far as it fits.
void touch(std::span<const std::byte> range);

}  // namespace bench
