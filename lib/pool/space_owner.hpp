// What graph space and growable buffers have in common.
#pragma once

#include <atomic>
#include <concepts>
#include <functional>
#include <memory>

#include "base/scopes.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {

/// See Holdings. It keeps its pool alive, and all its space is idle by the time that it ends.
class SpaceOwner : public BlockOwner, public std::enable_shared_from_this<SpaceOwner>, Immovable {
public:
  /// The last copy of the result may go anywhere but under a lock, even in a CUDA callback.
  template <std::derived_from<SpaceOwner> Derived>
  static std::shared_ptr<Derived> share(std::unique_ptr<Derived> owner) {
    return {owner.release(), destroy};
  }

  [[nodiscard]] DevicePoolState& pool() const noexcept { return DevicePoolState::of(pool_); }

  /// Frees one of its blocks. It may be called again after it throws.
  virtual void free(PoolBlock& block, Retirement& retirement, Context::Status status) = 0;

  virtual ~SpaceOwner() = default;

protected:
  explicit SpaceOwner(DevicePoolState& pool) noexcept
      : BlockOwner{Kind::space_owner}, pool_(pool.handle()) {}

  /// Makes a block empty, and tells the debugging aids of its free. May be repeated.
  void vacate(PoolBlock& block) const noexcept {
    DevicePoolState::announce_free(block, nullptr);
    pool().space().holdings.place_block(block, to_address(block.data), 0);
  }

  /// Ends a block, and runs `give_back` once `uses` are over, with a CallScope if there can be one.
  /// The pool gets `returning` bytes from that.
  void free_after(PoolBlock& block, Prerequisites uses, std::size_t returning,
                  std::function<void()> give_back) {
    // While a graph can still read it, it counts as live, and sleep keeps its contents.
    if (!uses.waits_for_graph()) vacate(block);
    run_after(std::move(uses), returning, [this, &block, give_back = std::move(give_back)] {
      vacate(block);
      pool().space().holdings.remove_block(block);
      give_back();
    });
  }

  /// The same for a job that ends no block.
  void run_after(Prerequisites uses, std::size_t returning, std::function<void()> job) {
    retire(std::move(uses), returning, pool().budget().deferred(),
           [self = shared_from_this(), job = std::move(job)] {
             const LivingScope scope(self->pool().context());
             job();
           });
  }

private:
  static void destroy(SpaceOwner* owner) noexcept {
    if (!running()) {
      static constinit std::atomic<SpaceOwner*> last_left{nullptr};
      owner->left_before_ = last_left.exchange(owner);
      return;
    }
    retry_or_report([&] {
      Context& context = owner->pool().context();
      if (context.in_callback()) return defer({}, [owner] { destroy(owner); });
      const LivingScope scope(context);
      delete owner;
    });
  }

  const DevicePool pool_;
  SpaceOwner* left_before_ = nullptr;  // exit frees none, and leak checkers should still reach them
};

}  // namespace gpubuf::detail
