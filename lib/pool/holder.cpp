#include "pool/holder.hpp"

#include <atomic>

namespace gpubuf::detail {

void Holder::destroy(Holder* holder) noexcept {
  if (!running()) {
    static constinit std::atomic<Holder*> last_left{nullptr};
    holder->left_before_ = last_left.exchange(holder);
    return;
  }
  retry_or_report([&] {
    Context& context = holder->pool().context();
    if (context.status() == Context::Status::in_callback)
      return defer({}, [holder] { destroy(holder); });
    const LivingScope scope(context);
    delete holder;
  });
}

void Holder::vacate(PoolBlock& block) const noexcept {
  DevicePoolState::announce_free(block, nullptr);
  pool().space().holdings.place_block(block, to_address(block.data), 0);
}

void Holder::free_after(PoolBlock& block, Prerequisites uses, std::size_t returning,
                        std::function<void()> give_back) {
  // While a graph can still read it, it counts as live, and sleep keeps its contents.
  if (!uses.waits_for_graph()) vacate(block);
  run_after(std::move(uses), returning, [this, &block, give_back = std::move(give_back)] {
    vacate(block);
    pool().space().holdings.remove_block(block);
    give_back();
  });
}

void Holder::run_after(Prerequisites uses, std::size_t returning, std::function<void()> job) {
  const auto counted = uses.waits_for_graph() ? nullptr : pool().budget().deferred().add(returning);
  defer(std::move(uses), [self = shared_from_this(), counted, job = std::move(job)] {
    const LivingScope scope(self->pool().context());
    job();
  });
}

}  // namespace gpubuf::detail
