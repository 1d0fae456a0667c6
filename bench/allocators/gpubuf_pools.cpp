// gpubuf's pools, for the rows under load.
#include <algorithm>
#include <gpubuf/gpubuf.hpp>

#include "allocators/pool.hpp"

namespace bench {
namespace {

Reserved reserved_in(const gpubuf::PoolStats& stats) {
  return {stats.reserved_bytes, stats.peak_reserved_bytes};
}

struct DeviceBlock final : Block {
  DeviceBlock(std::size_t bytes, const gpubuf::Stream& stream, const gpubuf::DevicePool& pool)
      : buffer(bytes, stream, pool) {}

  void* data() override { return buffer.data(); }
  void use_on(const gpubuf::Stream& stream) override { buffer.use_on(stream); }

  gpubuf::DeviceBuffer<std::byte> buffer;
};

struct DeviceBuffers final : Pool {
  explicit DeviceBuffers(std::size_t limit) : pool({.max_bytes = limit}) {}

  std::unique_ptr<Block> allocate(std::size_t bytes, const gpubuf::Stream& stream) override {
    return std::make_unique<DeviceBlock>(bytes, stream, pool);
  }
  Reserved reserved() override { return reserved_in(pool.stats()); }

  gpubuf::DevicePool pool;
};

struct PinnedBlock final : Block {
  PinnedBlock(std::size_t bytes, const gpubuf::PinnedPool& pool)
      : buffer(gpubuf::PinnedBuffer<std::byte>::uninitialized(bytes, pool)) {}

  void* data() override { return buffer.data(); }
  void use_on(const gpubuf::Stream& stream) override { gpubuf::use_on(buffer, stream); }

  gpubuf::PinnedBuffer<std::byte> buffer;
};

struct PinnedBuffers final : Pool {
  explicit PinnedBuffers(std::size_t limit)
      : pool({.max_bytes = std::min(limit, gpubuf::default_pinned_limit()),
              .all_uses_announced = true}) {}

  std::unique_ptr<Block> allocate(std::size_t bytes, const gpubuf::Stream&) override {
    return std::make_unique<PinnedBlock>(bytes, pool);
  }
  Reserved reserved() override { return reserved_in(pool.stats()); }

  gpubuf::PinnedPool pool;
};

struct BareMemory {
  explicit BareMemory(std::size_t limit) : pool({.max_bytes = limit}) {}

  void* get(std::size_t bytes, const gpubuf::Stream& stream) const {
    return pool.allocate(bytes, stream);
  }
  void put(void* data, std::size_t bytes, const gpubuf::Stream&, const gpubuf::Stream& last) const {
    pool.deallocate(data, bytes, last);
  }
  [[nodiscard]] Reserved reserved() const { return reserved_in(pool.stats()); }

  gpubuf::DevicePool pool;
};

}  // namespace

std::unique_ptr<Pool> make_gpubuf_pool(std::size_t limit) {
  return std::make_unique<DeviceBuffers>(limit);
}

std::unique_ptr<Pool> make_gpubuf_bare_pool(std::size_t limit) {
  return std::make_unique<PoolOf<BareMemory>>(limit);
}

std::unique_ptr<Pool> make_gpubuf_pinned_pool(std::size_t limit) {
  return std::make_unique<PinnedBuffers>(limit);
}

}  // namespace bench
