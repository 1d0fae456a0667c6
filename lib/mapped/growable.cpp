// The Growable policy.
#include <gpubuf/growable.hpp>

#include "mapped/growable_range.hpp"
#include "order/stream_table.hpp"
#include "pool/bare.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf {

using namespace detail;

namespace {

PoolBlock& allocate_block(const Growable& policy, std::size_t bytes, StreamState& stream) {
  check_request(bytes, 1);
  Context& context = stream.context();
  DevicePool pool = policy.pool ? *policy.pool : default_pool_of(context).handle();
  // Under compute-sanitizer the default pool is one of slabs. A device that cannot map refuses.
  if (!policy.pool && pool.backing() == Backing::slabs)
    pool = DevicePool({.device = context.device(), .backing = Backing::virtual_memory});
  return GrowableRange::allocate(DevicePoolState::of(pool), bytes, policy.max_bytes,
                                 ActiveStream(stream));
}

PoolBlock& usable_block(const Ticket& ticket) {
  refuse_if_forked();
  ticket.record->home->context().require_alive();
  return static_cast<PoolBlock&>(*ticket.record);
}

}  // namespace

void* Growable::allocate(std::size_t bytes, const Stream& stream) const {
  const StreamRef state = resolve(stream);
  return bytes == 0 ? nullptr : make_bare(allocate_block(*this, bytes, *state), state);
}

void Growable::deallocate(void* data, std::size_t, const Stream& stream) const noexcept {
  deallocate_bare(data, stream);
}

Allocation detail::growable_allocate(const Growable& policy, std::size_t bytes,
                                     const Stream& stream) {
  StreamRef home = resolve(stream);
  PoolBlock& block = allocate_block(policy, bytes, *home);
  block.home = home.detach();
  return {block.data, block.ticket()};
}

void detail::growable_resize(Ticket& ticket, std::size_t bytes) {
  PoolBlock& block = usable_block(ticket);
  const std::size_t before = block.bytes;
  block.need_uses().order_before(StreamScope(block.home->stream()).stream(), "resize");
  GrowableRange::of(block).resize(block, bytes);
  if (bytes > before) return poison_new_elements(ticket, before, bytes);
  renew_uses(block);
  end_views(ticket);
}

void detail::growable_extend(const Ticket& ticket, std::size_t bytes) {
  PoolBlock& block = usable_block(ticket);
  GrowableRange::of(block).resize(block, bytes);
}

void detail::growable_take_back(const Ticket& ticket, std::size_t bytes) noexcept {
  auto& block = static_cast<PoolBlock&>(*ticket.record);
  GrowableRange::of(block).take_back(block, bytes);
}

}  // namespace gpubuf
