// What graph space and growable buffers have in common.
#pragma once

#include <concepts>
#include <functional>
#include <memory>

#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {

/// See Holdings. It keeps its pool alive, and all its space is idle by the time that it ends.
class SpaceOwner : public BlockOwner, public std::enable_shared_from_this<SpaceOwner> {
public:
  SpaceOwner(const SpaceOwner&) = delete;
  SpaceOwner& operator=(const SpaceOwner&) = delete;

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
  void vacate(PoolBlock& block) const noexcept;
  /// Ends a block, and runs `give_back` once `uses` are over, with a CallScope if there can be one.
  /// The pool gets `returning` bytes from that.
  void free_after(PoolBlock& block, Prerequisites uses, std::size_t returning,
                  std::function<void()> give_back);
  /// The same for a job that ends no block.
  void run_after(Prerequisites uses, std::size_t returning, std::function<void()> job);

private:
  static void destroy(SpaceOwner* owner) noexcept;

  const DevicePool pool_;
  SpaceOwner* left_before_ = nullptr;  // exit frees none, and leak checkers should still reach them
};

}  // namespace gpubuf::detail
