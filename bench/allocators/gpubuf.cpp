// A whole DeviceBuffer, made and dropped, and bare memory.
#include <gpubuf/gpubuf.hpp>

#include "allocators/contenders.hpp"

namespace bench {
namespace {

class Buffers {
public:
  using Block = std::optional<gpubuf::DeviceBuffer<std::byte>>;

  void allocate(Block& block, std::size_t bytes, const gpubuf::Stream& stream) const {
    block.emplace(bytes, stream, pool_);
  }
  // As in a program that passes its cudaStream_t, the handle is converted on every call.
  void allocate(Block& block, std::size_t bytes, const RawStream& stream) const {
    block.emplace(bytes, gpubuf::Stream(stream.get()), pool_);
  }
  static void free(Block& block) { block.reset(); }
  [[nodiscard]] std::size_t peak_reserved() const { return pool_.stats().peak_reserved_bytes; }

private:
  gpubuf::DevicePool pool_;
};

struct OnCreatedStreams : Buffers {
  static gpubuf::Stream new_stream() { return gpubuf::Stream::create(); }
};

struct OnRawStreams : Buffers {
  static RawStream new_stream() { return make_stream(); }
};

struct BareOnCreatedStreams {
  struct Block {
    void* data = nullptr;
    const gpubuf::Stream* stream = nullptr;
  };

  static gpubuf::Stream new_stream() { return gpubuf::Stream::create(); }
  void allocate(Block& block, std::size_t bytes, const gpubuf::Stream& stream) const {
    block = {pool.allocate(bytes, stream), &stream};
  }
  void free(Block& block) const {
    if (block.data != nullptr) pool.deallocate(std::exchange(block.data, nullptr), *block.stream);
  }
  [[nodiscard]] std::size_t peak_reserved() const { return pool.stats().peak_reserved_bytes; }

  gpubuf::DevicePool pool;
};

struct NoStream {
  [[nodiscard]] void* get(std::size_t bytes, cudaStream_t) const { return pool.allocate(bytes); }
  void put(void* data, std::size_t, cudaStream_t) const { pool.deallocate(data); }
  [[nodiscard]] std::size_t peak_reserved() const { return pool.stats().peak_reserved_bytes; }

  gpubuf::DevicePool pool;
};

}  // namespace

std::unique_ptr<Replay> gpubuf_bare(const Workload& workload) {
  return std::make_unique<ReplayOf<BareOnCreatedStreams>>(workload, false);
}

std::unique_ptr<Replay> gpubuf_no_stream(const Workload& workload) {
  return replay_pointers<NoStream>(workload);
}

std::unique_ptr<Replay> gpubuf_created(const Workload& workload) {
  return std::make_unique<ReplayOf<OnCreatedStreams>>(workload, false);
}

std::unique_ptr<Replay> gpubuf_raw(const Workload& workload) {
  return std::make_unique<ReplayOf<OnRawStreams>>(workload, false);
}

std::unique_ptr<Replay> gpubuf_raw_anchored(const Workload& workload) {
  return std::make_unique<ReplayOf<OnRawStreams>>(workload, true);
}

}  // namespace bench
