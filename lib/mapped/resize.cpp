// Changing the size of a pool's block without copying it.
#include <algorithm>
#include <gpubuf/detail/pool_allocation.hpp>
#include <gpubuf/policies.hpp>

#include "observe/hooks.hpp"
#include "observe/labels.hpp"
#include "order/stream_table.hpp"
#include "pool/bare.hpp"
#include "pool/device_pool_state.hpp"

namespace gpubuf::detail {
namespace {

// Below this a copy takes microseconds, and room for both sizes is no great matter.
constexpr std::size_t smallest_moved_block = 8 * mib;
// Mapping costs the same for any size, so a block that grows gets this share of its size ahead.
constexpr std::size_t size_per_resize_step = 8;

enum class Moving { forbidden, allowed };

/// Addresses for a block that is moving. It gives back all that has not been kept.
class NewAddresses : Immovable {
public:
  NewAddresses(PoolSpace& space, const heap::Range& range) noexcept
      : space_(space), mapper_(space.pages.mapper()), range_(range) {}
  ~NewAddresses() {
    const std::uintptr_t used = end();
    if (alias_.size != 0 && !is_kept_ && (!is_aliased_ || unmap(alias_)))
      mapper_.addresses().give_back(alias_);
    if (used != range_.end())
      mapper_.addresses().give_back({used, range_.end() - used, range_.region});
    if (!is_kept_) space_.range.add_idle(std::move(pages_));
  }

  [[nodiscard]] std::uintptr_t end() const noexcept {
    return range_.address + pages_.bytes() + alias_.size;
  }
  [[nodiscard]] heap::Range part(std::uintptr_t from, std::uintptr_t to) const noexcept {
    return {from, to - from, range_.region};
  }
  [[nodiscard]] const heap::Range& alias() const noexcept { return alias_; }

  // Each of these two goes on where the last has ended.
  void add_pages(DevicePoolState& pool, std::size_t bytes) {
    if (bytes == 0) return;
    const std::size_t least = round_up(bytes, space_.pages.unit());
    Extension extension{{end(), range_.region}, least, least};
    pool.extend(extension);
    pages_.merge(std::move(extension.grown));
  }
  void leave_room_for_alias(std::size_t bytes) noexcept { alias_ = part(end(), end() + bytes); }

  [[nodiscard]] bool map_alias(std::span<Page* const> pages) {
    return is_aliased_ = mapper_.map_again(pages, alias_.address);
  }
  void keep() noexcept { is_kept_ = true; }

private:
  PoolSpace& space_;
  PageMapper& mapper_;
  const heap::Range range_;
  heap::Bundle pages_;
  heap::Range alias_;
  bool is_aliased_ = false;
  bool is_kept_ = false;
};

// The pages that are the block's alone are mapped at new addresses, and stay at the old ones for
// the work that is queued. Its *edges*, which lie in pages that it shares, are copied.
PoolBlock* move_block(DevicePoolState& pool, PoolBlock& block, const Request& request,
                      const ActiveStream& stream) {
  PoolSpace& space = pool.space();
  PageMapper& mapper = space.pages.mapper();
  const std::vector<Page*> pages = space.pages.pages_in(block.address, block.size);
  if (pages.empty()) return nullptr;
  const heap::Range& first = pages.front()->range;
  const heap::Range old{first.address, pages.back()->range.end() - first.address, first.region};
  const std::size_t head = old.address - block.address;
  const std::size_t tail = block.end() - old.end();

  mapper.unmap_former();
  const std::size_t span = request.size + 2 * space.pages.unit();  // rounding, at both ends
  const auto addresses = mapper.addresses().take(0, round_up(span, space.pages.unit()));
  if (!addresses) return nullptr;
  NewAddresses target(space, *addresses);
  target.add_pages(pool, head);
  target.leave_room_for_alias(old.size);
  target.add_pages(pool, request.size - head - old.size);
  if (!target.map_alias(pages)) return nullptr;

  const std::uintptr_t address = target.alias().address - head;
  heap::Bundle taken(target.part(address, address + request.size), pool_blocks());
  heap::Bundle freed;
  for (const heap::Range& range :
       {target.part(addresses->address, address), target.part(address + request.size, target.end()),
        heap::Range{block.address, head, old.region}, heap::Range{old.end(), tail, old.region}}) {
    if (range.size != 0) freed.merge(heap::Bundle(range, pool_blocks()));
  }
  // The target's pages must be idle when they go back.
  const auto wait = on_throw([&] { consume_error(cudaStreamSynchronize(stream.handle())); });
  if (head != 0)
    queue_memcpy(to_pointer(address), to_pointer(block.address), head, stream.handle());
  if (tail != 0)
    queue_memcpy(to_pointer(target.alias().end()), to_pointer(old.end()), tail, stream.handle());
  const FencePtr copied = stream.record();
  const LabelReader keeps_its_label;
  PoolBlock& moved =
      space.range.replace(block, stream.state().life(), request, std::move(taken), std::move(freed),
                          [&] { space.pages.note_move(old, target.alias()); });
  target.keep();
  retry_or_report([&] { mapper.unmap_after(old, copied); });
  return &moved;
}

bool try_resize_in_place(PoolSpace& space, PoolBlock& block, const Request& request,
                         const LifePtr& life) {
  return block.is_of(BlockOwner::Kind::arena) ? block.arena->try_resize(block, *life, request)
                                              : space.range.try_resize(block, life, request);
}

// New pages right after the block, if it has nothing but free space above it.
bool try_extend(DevicePoolState& pool, PoolBlock& block, const Request& request,
                const LifePtr& life) {
  PageTable& pages = pool.space().pages;
  SharedRange& range = pool.space().range;
  const std::size_t size = block.size;
  const heap::Range room = range.room_above(block, *life);
  const std::size_t least = round_up(excess(request.size, size + room.size), pages.unit());
  // Under a bound on idle memory, a long step would be taken away again.
  const bool is_bounded = pool.bounds_idle_memory();
  const std::size_t step =
      is_bounded
          ? 0
          : round_down(std::min(size / size_per_resize_step, largest_page_bytes), pages.unit());
  Extension extension{
      {.end = room.end(), .is_one_step = least <= step}, least, std::max(least, step)};
  const auto set_size = [&](std::size_t to) {
    return range.try_resize(block, life, {block.bytes, to, 1});
  };
  // It takes the room first, or those very pages might make way for the new ones.
  if (least == 0 || !pages.can_extend(room.end(), extension.most) || !set_size(size + room.size))
    return false;
  OnExit give_room_back([&] { retry_or_report([&] { set_size(size); }); });
  pool.extend(extension);
  range.add_idle(std::move(extension.grown));
  if (!range.try_resize(block, life, request)) return false;  // another thread took the addresses
  give_room_back.cancel();
  return true;
}

PoolBlock* resize_slow(DevicePoolState& pool, PoolBlock& block, const Request& request,
                       const ActiveStream& stream, Moving moving) {
  PoolSpace& space = pool.space();
  const LifePtr& life = stream.state().life();
  if (!space.pages.maps() || !block.is_of(BlockOwner::Kind::shared_range)) return nullptr;
  // A copy is several times as fast as mapping, if the room for it is there already.
  space.set_aside.collect(*life);
  if (space.range.try_resize(block, life, request)) return &block;
  if (moving == Moving::allowed && space.range.largest_for(life.get()).size >= request.size)
    return nullptr;
  try {
    if (try_extend(pool, block, request, life)) return &block;
    const bool moves = moving == Moving::allowed && block.size >= smallest_moved_block;
    return moves ? move_block(pool, block, request, stream) : nullptr;
  } catch (const OutOfMemory&) {
    // There is no page to be had, but a copy may still fit between other blocks.
    const std::size_t unused = excess(space.pages.reserved(), space.arenas.live_bytes());
    if (moving == Moving::forbidden || unused >= request.size) return nullptr;
    throw;
  }
}

// In the order of `stream`, which first waits for the block's uses. Returns the block, or a new one
// with its contents, its home and its uses. Null if it is better copied, or must be.
PoolBlock* try_resize_block(PoolBlock& block, std::size_t bytes, const ActiveStream& stream,
                            Moving moving) {
  DevicePoolState& pool = block.arena->pool();
  const LifePtr& life = stream.state().life();
  pool.require_usable_on(stream);
  // The debugging aids expect the old memory to be filled or unregistered.
  if (block.is_of(BlockOwner::Kind::space_owner) || block.capture != 0 || block.bytes == 0 ||
      bytes == 0 || pool.is_sanitized() || (hooks_on() && poisoning()) ||
      !block.arena->is_of(*life)) {
    return nullptr;
  }
  const Request request = pool.request_for(bytes, 1);
  const BlockEvent before{block.data, block.bytes, pool.context().device(), &pool, "pool", nullptr};
  PoolBlock* const resized = pool.retrying([&]() -> PoolBlock* {
    const CallScope scope(pool.context());
    if (!try_order_uses(block.uses.load(), stream)) return nullptr;
    if (try_resize_in_place(pool.space(), block, request, life)) return &block;
    if (bytes > pool.space().pages.max_bytes()) return nullptr;
    return resize_slow(pool, block, request, stream, moving);
  });
  if (resized == nullptr) return nullptr;
  renew_uses(*resized);
  if (hooks_on()) on_free(before);
  pool.after_resize(*resized, before.bytes, stream.state());
  return resized;
}

}  // namespace

bool pool_try_resize(Allocation& allocation, std::size_t bytes) {
  refuse_if_forked();
  auto& block = static_cast<PoolBlock&>(*allocation.ticket.record);
  if (bytes == block.bytes) return block.arena->pool().space().pages.refuse_if_asleep(), false;
  block.home->context().require_alive();
  PoolBlock* const resized =
      try_resize_block(block, bytes, ActiveStream(*block.home), Moving::allowed);
  if (resized == nullptr) return false;
  resized->end_views();
  allocation = {resized->data, resized->ticket()};
  return true;
}

}  // namespace gpubuf::detail

bool gpubuf::Pooled::try_resize(void* data, std::size_t, std::size_t new_bytes,
                                const Stream& stream) const {
  using namespace detail;
  check_request(new_bytes, 1);
  const StreamRef state = resolve(stream);
  PoolBlock& block = bare_block_at(data);
  return block.data == data &&
         try_resize_block(block, new_bytes, ActiveStream(*state), Moving::forbidden) != nullptr;
}
