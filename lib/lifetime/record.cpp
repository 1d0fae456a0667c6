#include "lifetime/record.hpp"

#include <gpubuf/detail/checks.hpp>

#include "base/recycler.hpp"
#include "lifetime/stream_call.hpp"
#include "observe/labels.hpp"

namespace gpubuf::detail {
namespace {

class PoolBlocks final : public heap::BlockSource {
public:
  PoolBlocks() noexcept { mark_block_labels = mark_labels; }

  void take(std::span<heap::Block*> blocks) override {
    std::array<PoolBlock*, heap::Heap::restock_count> taken{};
    recycler_.take(std::span(taken).first(blocks.size()));
    std::copy_n(taken.begin(), blocks.size(), blocks.begin());
  }
  void give(std::span<heap::Block* const> blocks) noexcept override { recycler_.give(blocks); }

private:
  static void mark_labels(LabelMarks& marks) {
    immortal<PoolBlocks>().recycler_.for_each([&](PoolBlock& block) { marks.mark(block.label); });
  }

  Recycler<PoolBlock> recycler_;
};

}  // namespace

UseSet& AllocationRecord::need_uses() {
  UseSet* present = uses.load();
  if (present != nullptr) return *present;
  auto made = std::make_unique<UseSet>();
  return uses.compare_exchange_strong(present, made.get()) ? *made.release() : *present;
}

void announce_again(const AllocationRecord& from, AllocationRecord& to) {
  UseSet* const uses = from.uses.load();
  if (uses == nullptr) return;
  for (const StreamRef& stream : uses->announced()) {
    if (!stream->context().alive()) continue;
    StreamCall call(stream->stream());
    // A stream that really runs cannot wait for a home that is being captured.
    const bool can_wait = !call.stream().is_live() || ActiveStream(*to.home).is_live();
    can_wait ? call.open_use(to) : to.need_uses().open(call.stream());
  }
}

void renew_uses(AllocationRecord& record) noexcept {
  UseSet* const uses = record.uses.load();
  if (uses == nullptr) return;
  uses->forget_readiness();
  retry_or_report([&] { announce_again(record, record); });
}

void use_on(const Ticket& ticket, const Stream& stream) {
  check_ticket(ticket);
  if (ticket.record != nullptr) StreamCall(stream).open_use(*ticket.record);
}

void done_on(const Ticket& ticket, const Stream& stream) {
  check_ticket(ticket);
  if (ticket.record != nullptr) StreamCall(stream).close_use(*ticket.record);
}

const Stream& home_stream(const Ticket& ticket) noexcept {
  static const Stream none;
  return ticket.record != nullptr ? ticket.record->home->stream() : none;
}

void end_views(Ticket& ticket) noexcept {
  if (ticket.record == nullptr) return;
  ticket.record->end_views();
  ticket = ticket.record->ticket();
}

heap::BlockSource& pool_blocks() { return immortal<PoolBlocks>(); }

void check_request(std::size_t bytes, std::size_t alignment) {
  if (bytes > max_object_bytes) throw_overflow(bytes, 1);
  // std::has_single_bit would be a call, for a plain x86-64.
  refuse_if(
      alignment == 0 || (alignment & (alignment - 1)) != 0 || alignment > max_object_bytes / 2,
      "an alignment of {} is not a usable power of two", alignment);
}

}  // namespace gpubuf::detail
