// One interface to the pools that are compared under load, where a virtual call does not matter.
#pragma once

#include <concepts>
#include <cstddef>
#include <gpubuf/pool_stats.hpp>
#include <gpubuf/stream.hpp>
#include <memory>

namespace bench {

/// Destroying it frees the memory, without a wait. Its pool and its streams must outlive it.
class Block {
public:
  virtual ~Block() = default;

  [[nodiscard]] virtual void* data() = 0;
  /// Announces work on a stream that already waits for the block's earlier work.
  virtual void use_on(const gpubuf::Stream& stream) = 0;
};

struct Reserved {
  std::size_t now = 0;
  std::size_t peak = 0;
};

/// Safe to use from any thread.
class Pool {
public:
  virtual ~Pool() = default;

  /// Throws std::bad_alloc if there is no room.
  [[nodiscard]] virtual std::unique_ptr<Block> allocate(std::size_t bytes,
                                                        const gpubuf::Stream& stream) = 0;
  [[nodiscard]] virtual Reserved reserved() = 0;
};

/// `put` gets the stream that allocated the block, and the last one that used it.
template <class P>
concept BarePool = std::constructible_from<P, std::size_t> &&
    requires(P& pool, void* data, std::size_t bytes, const gpubuf::Stream& stream) {
  { pool.get(bytes, stream) } -> std::same_as<void*>;
  pool.put(data, bytes, stream, stream);
  { pool.reserved() } -> std::same_as<Reserved>;
};

template <BarePool P>
class PoolOf final : public Pool {
public:
  explicit PoolOf(std::size_t limit) : pool_(limit) {}

  std::unique_ptr<Block> allocate(std::size_t bytes, const gpubuf::Stream& stream) override {
    return std::make_unique<BareBlock>(pool_, bytes, stream);
  }
  Reserved reserved() override { return pool_.reserved(); }

private:
  class BareBlock final : public Block {
  public:
    BareBlock(P& pool, std::size_t bytes, const gpubuf::Stream& home)
        : pool_(pool), bytes_(bytes), home_(home), last_(&home), data_(pool.get(bytes, home)) {}
    BareBlock(const BareBlock&) = delete;
    ~BareBlock() override { pool_.put(data_, bytes_, home_, *last_); }

    void* data() override { return data_; }
    void use_on(const gpubuf::Stream& stream) override { last_ = &stream; }

  private:
    P& pool_;
    std::size_t bytes_;
    const gpubuf::Stream& home_;
    const gpubuf::Stream* last_;
    void* data_;
  };

  P pool_;
};

// Each makes a new pool. A limit is in bytes, or gpubuf::unlimited.
std::unique_ptr<Pool> make_gpubuf_pool(std::size_t limit);
std::unique_ptr<Pool> make_gpubuf_bare_pool(std::size_t limit);
std::unique_ptr<Pool> make_gpubuf_pinned_pool(std::size_t limit);
std::unique_ptr<Pool> make_driver_device_pool(std::size_t limit);
std::unique_ptr<Pool> make_driver_host_pool(std::size_t limit);
/// Defined if GPUBUF_BENCH_RMM is.
std::unique_ptr<Pool> make_rmm_pool(std::size_t limit);
/// Defined if GPUBUF_BENCH_TORCH is. Only one may exist at a time.
std::unique_ptr<Pool> make_torch_pool(std::size_t limit);

}  // namespace bench
