// Memory that something else allocated.
#include <gpubuf/shared_buffer.hpp>
#include <stdexcept>

#include "base/recycler.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "lifetime/retirement.hpp"
#include "order/stream_table.hpp"

namespace gpubuf::detail {
namespace {

struct ForeignRecord : AllocationRecord {
  std::shared_ptr<const void> owner;
};

// The owner's destructor may block or call CUDA, so it never runs on the dropping thread.
void retire(ForeignRecord& record) noexcept {
  if (!running()) return;
  Retirement retirement(record);
  Context& context = retirement.home().context();
  retry_or_report([&] {
    defer(retirement.prerequisites(), [&record, &context] {
      std::optional<CallScope> scope;
      // The owner is let go even if CUDA fails every call.
      if (context.alive()) retry_or_report([&] { scope.emplace(context); });
      record.owner.reset();
      immortal<Recycler<ForeignRecord>>().give(record);
    });
  });
}

struct Keeper {
  ForeignRecord* record = nullptr;
  ~Keeper() {
    if (record != nullptr) retire(*record);
  }
};

}  // namespace

int locate(const void* data, std::size_t count, std::size_t element_bytes, std::size_t alignment,
           int device) {
  check_array(data, byte_size(count, element_bytes), element_bytes, alignment);
  if (device < current_device || device >= max_devices) {
    throw std::invalid_argument(formatted("gpubuf: there is no device {}", device));
  }
  if (device != current_device || count == 0) return device;
  const PointerInfo info = pointer_info(data);
  if (info.kind == PointerKind::pageable) {
    // Such a device reaches all host memory.
    if (const int here = current_device_number(); traits_of(here).uses_host_page_tables)
      return here;
    throw std::invalid_argument(
        formatted("gpubuf: {} is ordinary host memory, which no device can reach", data));
  }
  return info.device;
}

ForeignKeeper keep_foreign(std::shared_ptr<const void> owner, const void* data, std::size_t bytes,
                           int device, const Stream& stream) {
  if (owner.use_count() == 0) throw std::invalid_argument("gpubuf: foreign() was given no owner");
  StreamRef home = resolve(stream);
  const auto keeper = std::make_shared<Keeper>();
  FencePtr graph;
  const CallScope scope(home->context());
  if (const ActiveStream active(*home); active.is_capturing()) graph = active.graph_fence();
  auto uses = graph ? std::make_unique<UseSet>() : nullptr;
  if (graph) uses->add_graph(graph);

  ForeignRecord& record = immortal<Recycler<ForeignRecord>>().take();
  record.owner = std::move(owner);
  record.data = const_cast<void*>(data);
  record.bytes = bytes;
  record.uses.store(uses.release());
  record.ready_stamp = home->life()->now();
  record.home = home.detach();
  keeper->record = &record;
  Ticket ticket = record.ticket();
  if (device != current_device) ticket.device = device;
  return {keeper, ticket};
}

}  // namespace gpubuf::detail
