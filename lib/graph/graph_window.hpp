// The addresses at which one capture sees a graph space.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/mutex.hpp"
#include "graph/graph_space.hpp"
#include "graph/kept_buffers.hpp"
#include "pool/space_owner.hpp"

namespace gpubuf::detail {

/// When a block is made, nobody knows whether it is a temporary or will be kept, and a kept one
/// must share memory with no other graph. So a window has addresses of its own, and each of its
/// pages is either an alias of the space's, or *private*.
///
/// Its graph and its blocks keep it alive. Thread-safe. Members need a CallScope.
class GraphWindow final : public SpaceOwner {
public:
  enum class Mode {
    /// The space's own addresses. For bare memory, which has the rules of cudaMallocAsync.
    bare,
    /// For Graph::capture: pages become private when it settles. In chunks, which no other graph
    /// shares, the addresses are the space's.
    until_settled,
    /// For a capture whose end the library does not see: one block, which has private pages unless
    /// it turns out to be a temporary.
    private_at_once,
  };

  /// `strip` is null for chunks. `block` matters only for a window that has one.
  GraphWindow(std::shared_ptr<GraphSpace> space, Mode mode, GraphSpace::Strip strip,
              const heap::Range& block);
  ~GraphWindow() override;

  /// The block's record is complete but for its home and its uses.
  [[nodiscard]] PoolBlock& add_block(const Request& request, const Spot& spot,
                                     const CapturePlace& place, const ActiveStream& stream);
  void free(PoolBlock& block, Retirement& retirement, Context::Status status) override;

  /// For the end of the capture: the blocks that are left are kept. Adds those that lie where a
  /// temporary of the same graph did.
  void settle(std::vector<KeptBuffer>& overlapped);
  /// Once the graph is gone, only the private pages are needed.
  void end_graph() noexcept;

private:
  /// A block that is not known to be a temporary.
  struct Open {
    PoolBlock* block;  // its record lasts as long as the graph
    std::size_t size;
    std::vector<cudaGraphNode_t> after;  // what it was made after, if it overlaps a temporary
    std::size_t serial;
  };
  struct WindowPage {
    Page* shared = nullptr;  // while this is among its users
    bool is_alias = false;
    std::unique_ptr<ClaimedPages> own;
  };

  // Addresses are the space's, but for the result of this.
  [[nodiscard]] std::uintptr_t in_window(std::uintptr_t address) const noexcept {
    return claim_ ? address - start_ + claim_->range().address : address;
  }
  [[nodiscard]] PageMapper& mapper() const noexcept;
  template <std::invocable<const heap::Range&, WindowPage&> Visit>
  void for_each_page(std::uintptr_t address, std::size_t size, Visit visit);

  // These need mutex_.
  void map(std::uintptr_t address, const Request& request);
  void share(const heap::Range& page, WindowPage& entry);
  void make_private(const heap::Range& page, WindowPage& entry);
  void remove_alias(std::uintptr_t page, WindowPage& entry) noexcept;
  void leave_shared(std::uintptr_t page, WindowPage& entry) noexcept;
  void drop_private(WindowPage& entry) noexcept;
  void keep(std::uintptr_t address, const Open& open, bool has_contents);

  const Mode mode_;
  const GraphSpace::Strip strip_;
  std::uintptr_t start_ = 0;
  GraphSpace::Strip claim_;  // null if its addresses are the space's

  Mutex<LockRank::graph_window> mutex_;  // guards the rest, but for bare memory's space_
  std::shared_ptr<GraphSpace> space_;
  std::map<std::uintptr_t, WindowPage> pages_;
  std::map<std::uintptr_t, Open> open_;
};

}  // namespace gpubuf::detail
