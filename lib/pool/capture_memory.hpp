// Which graph space each capture allocates from.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "pool/graph_space.hpp"

namespace gpubuf::detail {

/// The spaces that some graphs share: one for each pool. It keeps none of them alive, and makes no
/// CUDA call. Thread-safe.
class SharedSpaces {
public:
  [[nodiscard]] std::shared_ptr<GraphSpace> in(DevicePoolState& pool);

private:
  Mutex<LockRank::graph_memory> mutex_;
  std::map<const DevicePoolState*, std::weak_ptr<GraphSpace>> spaces_;
};

/// One capture's. It ends with the graph, in a CUDA callback. Thread-safe. Members that take a
/// stream need a CallScope, and the stream must be capturing.
class CaptureMemory {
public:
  /// Null if the capture has not needed one.
  [[nodiscard]] static std::shared_ptr<CaptureMemory> of(const ActiveStream& stream);
  [[nodiscard]] static std::shared_ptr<CaptureMemory> make_for(const ActiveStream& stream);

  /// From now on buffers come from these spaces too. `before` is an event on the stream before the
  /// capture, or null. False if the capture has been given others.
  [[nodiscard]] bool attach(std::shared_ptr<SharedSpaces> spaces, FencePtr before);
  [[nodiscard]] bool is_attached() const noexcept { return is_attached_.load(); }

  /// The block's record is complete but for its home.
  [[nodiscard]] PoolBlock& allocate(DevicePoolState& pool, const Request& request,
                                    const ActiveStream& stream);
  [[nodiscard]] CaptureOrder& order() noexcept { return order_; }

private:
  CaptureOrder order_;
  std::atomic<bool> is_attached_{false};

  Mutex<LockRank::graph_memory> mutex_;  // guards the rest
  std::shared_ptr<SharedSpaces> spaces_ = std::make_shared<SharedSpaces>();
  FencePtr before_;
  std::map<const GraphSpace*, GraphSpace::Visit> visits_;  // the graph keeps these spaces alive
};

}  // namespace gpubuf::detail
