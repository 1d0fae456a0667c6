// Which graph space each capture allocates from.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "graph/graph_space.hpp"
#include "graph/graph_window.hpp"
#include "order/capture.hpp"

namespace gpubuf::detail {

/// The spaces that some graphs share: one for each pool. It keeps none of them alive, and makes no
/// CUDA call. Thread-safe.
class SharedSpaces {
public:
  [[nodiscard]] std::shared_ptr<GraphSpace> in(DevicePoolState& pool, bool may_have_strip) {
    std::shared_ptr<GraphSpace> made;  // if it is not needed, it goes after the lock
    while (true) {
      std::unique_lock lock(mutex_);
      std::weak_ptr<GraphSpace>& known = spaces_[&pool];
      if (std::shared_ptr<GraphSpace> space = known.lock()) return space;
      if (made) return known = made, made;
      std::erase_if(spaces_, [](const auto& entry) { return entry.second.expired(); });
      lock.unlock();
      made = std::make_shared<GraphSpace>(pool, may_have_strip);
    }
  }

private:
  Mutex<LockRank::innermost> mutex_;
  std::map<const DevicePoolState*, std::weak_ptr<GraphSpace>> spaces_;
};

/// One capture's. It ends with the graph, in a CUDA callback. Thread-safe. Members that take a
/// stream need a CallScope, and the stream must be capturing.
class CaptureMemory {
public:
  /// Null if the capture has not needed one.
  [[nodiscard]] static std::shared_ptr<CaptureMemory> of(const ActiveStream& stream) {
    return std::static_pointer_cast<CaptureMemory>(
        Capture::on(stream.handle(), stream.context())->attachment());
  }

  [[nodiscard]] static std::shared_ptr<CaptureMemory> make_for(const ActiveStream& stream) {
    return std::static_pointer_cast<CaptureMemory>(
        Capture::on(stream.handle(), stream.context())
            ->attachment(std::make_shared<CaptureMemory>()));
  }

  /// Who ends the capture. Only Graph::capture can settle it.
  enum class End { unattached, users, ours };

  /// From now on buffers come from these spaces too. False if the capture has been given others.
  [[nodiscard]] bool attach(std::shared_ptr<SharedSpaces> spaces, End end) {
    const std::lock_guard lock(mutex_);
    if (end_ != End::unattached) return spaces == spaces_;
    spaces_.swap(spaces);
    end_ = end;
    return true;
  }

  /// Null for a buffer that must share nothing. The block's record is complete but for its home.
  [[nodiscard]] PoolBlock* allocate(DevicePoolState& pool, const Request& request,
                                    const ActiveStream& stream);
  /// Notes a temporary that streams other than its home were still using when it was dropped.
  void set_aside(const GraphSpace& space, const ActiveStream& home, std::size_t size,
                 LastUsePtr use) {
    const std::lock_guard lock(mutex_);
    aside_[{&space, home.handle()}].push_back({std::move(use), size, allocations_});
  }

  /// For the end of Graph::capture: GraphWindow::settle on each of its windows.
  [[nodiscard]] std::vector<KeptBuffer> settle();
  [[nodiscard]] CaptureOrder& order() noexcept { return order_; }

private:
  using Mode = GraphWindow::Mode;

  struct Aside {
    LastUsePtr use;
    std::size_t size;
    std::uint64_t round;  // as in SetAside
  };

  [[nodiscard]] CapturePlace place_of(const ActiveStream& stream, std::uint64_t capture);
  [[nodiscard]] bool wait_for_oldest(GraphSpace& space, GraphSpace::Visit& visit,
                                     const Request& request, const CapturePlace& place,
                                     const ActiveStream& stream);

  [[nodiscard]] std::shared_ptr<GraphWindow> window_for(const std::shared_ptr<GraphSpace>& space,
                                                        Mode mode, const GraphSpace::Strip& strip,
                                                        const heap::Range& block,
                                                        const FencePtr& graph);

  CaptureOrder order_;
  SharedSpaces own_spaces_;  // for what other graphs cannot safely share

  Mutex<LockRank::innermost> mutex_;  // guards the rest
  End end_ = End::unattached;
  std::shared_ptr<SharedSpaces> spaces_;
  std::uint64_t allocations_ = 0;
  std::map<std::pair<const GraphSpace*, cudaStream_t>, std::deque<Aside>> aside_;  // oldest first
  // The graph keeps the windows alive, and they their spaces.
  std::map<const GraphSpace*, GraphSpace::Visit> visits_;
  std::map<std::pair<const GraphSpace*, const AddressClaim*>, std::weak_ptr<GraphWindow>> windows_;
};

}  // namespace gpubuf::detail
