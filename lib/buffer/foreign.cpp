// Memory that something else allocated.
#include <gpubuf/shared_buffer.hpp>

#include "base/recycler.hpp"
#include "base/spin.hpp"
#include "base/text.hpp"
#include "cuda/pointers.hpp"
#include "lifetime/retirement.hpp"
#include "lifetime/sleepers.hpp"
#include "order/stream_table.hpp"

namespace gpubuf::detail {
namespace {

struct ForeignRecord : AllocationRecord {
  std::shared_ptr<const void> owner;
};

constinit std::atomic<std::size_t> live_buffers{0};
constinit std::atomic<bool> was_idle_at_exit{false};

// A static's destructor may not ask CUDA, so this finds out for those that are still to come.
void await_devices_at_exit() noexcept {
  if (live_buffers.load() == 0) return;
  run_or_report([] {
    const auto deadline = std::chrono::steady_clock::now() + exit_grace;
    defer({{}, Context::all_living()}, [] { was_idle_at_exit.store(true); });
    for (Backoff backoff; !was_idle_at_exit.load() && std::chrono::steady_clock::now() < deadline;)
      backoff.pause();
  });
}

// The owner's destructor may block or call CUDA, so until exit it never runs on the dropping
// thread.
void end_record(ForeignRecord& record) noexcept {
  --live_buffers;
  if (exiting() && was_idle_at_exit.load()) record.owner.reset();
  if (!running()) return;
  Retirement retirement(record);
  const auto release = [&record, &context = retirement.home().context()] {
    const LivingScope scope(context);  // the owner is let go even if CUDA fails every call
    record.owner.reset();
    immortal<Recycler<ForeignRecord>>().give(record);
  };
  retry_or_report([&] { defer(retirement.prerequisites(), as_users_code(release)); });
}

struct Keeper {
  ForeignRecord* record = nullptr;
  ~Keeper() {
    if (record != nullptr) end_record(*record);
  }
};

}  // namespace

int locate(const void* data, std::size_t count, std::size_t element_bytes, std::size_t alignment,
           int device) {
  check_array(data, byte_size(count, element_bytes), element_bytes, alignment);
  refuse_if(device < current_device || device >= max_devices, "there is no device {}", device);
  if (device != current_device || count == 0) return device;
  const PointerInfo info = pointer_info(data);
  if (info.kind == PointerKind::pageable) {
    Sleeper::require_awake(data);
    // Such a device reaches all host memory.
    if (const int here = current_device_number(); traits_of(here).uses_host_page_tables)
      return here;
    refuse("{} is ordinary host memory, which no device can reach", data);
  }
  return info.device;
}

void keep_deleter(void (*deleter)()) noexcept {
  keep_loaded(reinterpret_cast<const void*>(deleter));
}

ForeignKeeper keep_foreign(std::shared_ptr<const void> owner, const void* data, std::size_t bytes,
                           int device, const Stream& stream) {
  refuse_if(owner.use_count() == 0, "foreign() was given no owner");
  StreamRef home = resolve(stream);
  keep_deleter_loaded(owner);
  keep_loaded(__builtin_return_address(0));  // the deleter may be a function of the caller's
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
  ++live_buffers;
  set_exit_step(ExitStep::idle_devices, await_devices_at_exit);
  Ticket ticket = record.ticket();
  if (device != current_device) ticket.device = device;
  return {keeper, ticket};
}

}  // namespace gpubuf::detail
