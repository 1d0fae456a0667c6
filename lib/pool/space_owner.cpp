#include "pool/space_owner.hpp"

#include <atomic>

namespace gpubuf::detail {

void SpaceOwner::destroy(SpaceOwner* owner) noexcept {
  if (!running()) {
    static constinit std::atomic<SpaceOwner*> last_left{nullptr};
    owner->left_before_ = last_left.exchange(owner);
    return;
  }
  retry_or_report([&] {
    Context& context = owner->pool().context();
    if (context.status() == Context::Status::in_callback)
      return defer({}, [owner] { destroy(owner); });
    const LivingScope scope(context);
    delete owner;
  });
}

void SpaceOwner::vacate(PoolBlock& block) const noexcept {
  DevicePoolState::announce_free(block, nullptr);
  pool().space().holdings.place_block(block, to_address(block.data), 0);
}

void SpaceOwner::free_after(PoolBlock& block, Prerequisites uses, std::size_t returning,
                            std::function<void()> give_back) {
  // While a graph can still read it, it counts as live, and sleep keeps its contents.
  if (!uses.waits_for_graph()) vacate(block);
  run_after(std::move(uses), returning, [this, &block, give_back = std::move(give_back)] {
    vacate(block);
    pool().space().holdings.remove_block(block);
    give_back();
  });
}

void SpaceOwner::run_after(Prerequisites uses, std::size_t returning, std::function<void()> job) {
  retire(std::move(uses), returning, pool().budget().deferred(),
         [self = shared_from_this(), job = std::move(job)] {
           const LivingScope scope(self->pool().context());
           job();
         });
}

}  // namespace gpubuf::detail
