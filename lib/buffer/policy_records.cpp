// Keeps the lifetime promise around any allocation policy.
#include <gpubuf/detail/policy_holder.hpp>

#include "base/bytes.hpp"
#include "base/recycler.hpp"
#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "cuda/pointers.hpp"
#include "lifetime/retirement.hpp"
#include "observe/hooks.hpp"
#include "order/stream_table.hpp"
#include "pages/exportable.hpp"
#include "pool/limit.hpp"

namespace gpubuf::detail {
namespace {

/// What the policy was asked for, which is more than the record's bytes if it had to be aligned.
struct Grant {
  void* data = nullptr;
  std::size_t bytes = 0;
};

struct alignas(64) PolicyRecord : AllocationRecord {
  Grant grant;
  std::atomic<bool> is_exported{false};
};

struct Recycle {
  void operator()(PolicyRecord* record) const noexcept {
    delete record->uses.load(std::memory_order_relaxed);
    record->uses.store(nullptr, std::memory_order_relaxed);
    immortal<Recycler<PolicyRecord>>().give(*record);
  }
};
using RecordPtr = std::unique_ptr<PolicyRecord, Recycle>;

RecordPtr new_record(std::size_t bytes, const StreamState& home) {
  RecordPtr record(&immortal<Recycler<PolicyRecord>>().take());
  record->bytes = bytes;
  record->data = nullptr;
  record->grant = {};
  record->is_exported.store(false, std::memory_order_relaxed);
  record->capture = 0;
  record->ready_stamp = home.life()->now();
  return record;
}

BlockEvent event_of(const AllocationRecord& record) noexcept {
  return {record.data, record.bytes, record.home->context().device(), nullptr, "policy", nullptr};
}

void tell_hooks_of_allocation(const AllocationRecord& record, cudaStream_t ordered) noexcept {
  if (!hooks_on() || record.bytes == 0) return;
  BlockEvent block = event_of(record);
  block.stream = ordered;
  block.stream_serial = record.home->life()->serial();
  on_allocate(block);
}

Allocation finish(RecordPtr record, StreamRef home, cudaStream_t ordered) noexcept {
  record->home = home.detach();
  tell_hooks_of_allocation(*record, ordered);
  AllocationRecord& kept = *record.release();
  return {kept.data, kept.ticket()};
}

void tell_hooks_of_free(BlockEvent block, cudaStream_t ordered) noexcept {
  block.stream = ordered;
  if (hooks_on() && block.bytes != 0) on_free(block);
}

Grant ask(const PolicyRef& policy, std::size_t bytes, const Stream& stream, Context& context) {
  void* data = nullptr;
  try {
    data = policy.allocate(policy.policy, bytes, stream);
  } catch (const std::bad_alloc&) {  // asked again below, and then it is the caller's
  }
  if (data == nullptr) {
    DeviceShare::of(context).make_room(bytes);
    data = policy.allocate(policy.policy, bytes, stream);
  }
  if (data == nullptr) {
    throw OutOfMemory(bytes,
                      formatted("gpubuf: the allocation policy returned null for {} bytes", bytes));
  }
  return {data, bytes};
}

void fill_record(PolicyRecord& record, const PolicyRef& policy, std::size_t alignment,
                 const Stream& stream, Context& context) {
  record.grant = ask(policy, record.bytes, stream, context);
  if (to_address(record.grant.data) % alignment != 0) {
    policy.deallocate(policy.policy, record.grant.data, record.bytes, stream);
    record.grant = ask(policy, record.bytes + alignment, stream, context);
  }
  record.data = to_pointer(round_up(to_address(record.grant.data), alignment));
}

// The policy may know nothing of graphs, so it works on a stream that really runs.
void fill_record_aside(PolicyRecord& record, const PolicyRef& policy, std::size_t alignment,
                       Context& context) {
  const Stream aside = context.service_stream();
  fill_record(record, policy, alignment, aside, context);
  record.ready_stamp = 0;
  const auto undo = on_throw(
      [&] { policy.deallocate(policy.policy, record.grant.data, record.grant.bytes, aside); });
  await_stream(aside);
}

void fill_record_in_order(PolicyRecord& record, const PolicyRef& policy, std::size_t alignment,
                          const ActiveStream& home) {
  if (home.status() == CaptureStatus::invalidated) home.require_usable();
  if (home.is_capturing()) {
    record.capture = home.capture_id();
    record.need_uses().add_graph(home.graph_fence());
  }
  if (home.is_live() || (home.is_capturing() && policy.makes_graph_nodes)) {
    fill_record(record, policy, alignment, home.state().stream(), home.context());
    record.ready_stamp = home.state().life()->now();  // only now is it queued
  } else {
    fill_record_aside(record, policy, alignment, home.context());
  }
}

void check_adoptable(const void* data, int device) {
  const PointerInfo info = pointer_info(data);
  refuse_if(info.kind == PointerKind::pageable, "{} cannot be adopted: it is ordinary host memory",
            data);
  refuse_if(info.kind == PointerKind::device && info.device != device,
            "{} cannot be adopted: it is on device {} but the stream is on device {}", data,
            info.device, device);
}

// A graph node has memory behind it only if the graph was launched.
bool is_allocated(void* data) {
  cudaPointerAttributes attributes{};
  return consume_error(cudaPointerGetAttributes(&attributes, data)) == cudaSuccess &&
         attributes.type != cudaMemoryTypeUnregistered;
}

}  // namespace

Allocation policy_allocate(const PolicyRef& policy, std::size_t bytes, std::size_t alignment,
                           const Stream& stream) {
  bool seen_live = false;
  StreamRef home = resolve(stream, seen_live);
  RecordPtr record = new_record(bytes, *home);
  if (bytes == 0) return finish(std::move(record), std::move(home), nullptr);

  const ActiveStream active(*home, seen_live);
  const CallScope scope(active.context());
  fill_record_in_order(*record, policy, alignment, active);
  if (policy.unordered_user == UnorderedUser::host_at_once && hooks_on() && poisoning()) {
    cudaStream_t aside = nullptr;
    run_or_report([&] { aside = active.context().service_stream(); });
    const Allocation allocation = finish(std::move(record), std::move(home), aside);
    if (aside != nullptr) consume_error(cudaStreamSynchronize(aside));
    return allocation;
  }
  return finish(std::move(record), std::move(home), active.is_live() ? active.handle() : nullptr);
}

Allocation policy_adopt(void* data, std::size_t bytes, const Stream& stream) {
  StreamRef home = resolve(stream);
  // In a capture it may be a node that has no memory yet.
  if (bytes != 0 && home->capture_status() == CaptureStatus::none) {
    check_adoptable(data, home->context().device());
  }
  RecordPtr record = new_record(bytes, *home);
  record->data = data;
  record->grant = {data, bytes};
  return finish(std::move(record), std::move(home), nullptr);
}

bool policy_try_resize(void* policy, TryResize try_resize, Ticket& ticket, std::size_t bytes) {
  auto& record = static_cast<PolicyRecord&>(*ticket.record);
  const bool is_as_granted = record.data == record.grant.data && record.bytes == record.grant.bytes;
  if (record.bytes == 0 || bytes == 0 || bytes == record.bytes || !is_as_granted ||
      record.capture != 0 || (hooks_on() && poisoning())) {
    return false;
  }
  const StreamRef state = resolve(record.home->stream());
  const CallScope scope(state->context());
  if (!try_order_uses(record.uses.load(), ActiveStream(*state)) ||
      !try_resize(policy, record.data, record.bytes, bytes, state->stream())) {
    return false;
  }
  tell_hooks_of_free(event_of(record), nullptr);
  record.grant.bytes = record.bytes = bytes;
  record.ready_stamp = state->life()->now();
  renew_uses(record);
  tell_hooks_of_allocation(record, nullptr);
  end_views(ticket);
  return true;
}

void note_export(const Ticket& ticket) noexcept {
  static_cast<PolicyRecord&>(*ticket.record).is_exported = true;
}

void refuse_if_exported(const Ticket& ticket) {
  if (!static_cast<const PolicyRecord&>(*ticket.record).is_exported) return;
  refuse(
      "a buffer of {} bytes cannot be resized after export_memory, since its importers would go on "
      "with the old memory; reserve before the export, or export a new buffer",
      ticket.record->bytes);
}

void policy_free(const PolicyRef& policy, AllocationRecord& ended) noexcept {
  if (forked()) return;
  const BlockEvent block = event_of(ended);
  const Context::Status status = exiting() ? Context::Status::dead : ended.home->context().status();
  if (status == Context::Status::dead) {
    tell_hooks_of_free(block, nullptr);
    if (exiting()) return;
  }
  const RecordPtr record(&static_cast<PolicyRecord&>(ended));
  Retirement retirement(ended);
  Context& context = retirement.home().context();
  const Grant grant = record->grant;
  // Mapped memory alone outlives its context.
  const bool is_mapped = policy.unordered_user == UnorderedUser::importer_after_free;
  if (grant.data == nullptr || (context.known_dead() && !is_mapped)) return;

  const bool is_node = policy.makes_graph_nodes && record->capture != 0;
  std::shared_ptr<void> detached;
  retry_or_report([&] {
    if (!detached && status == Context::Status::usable) {
      const CallScope scope(context);
      const ActiveStream home(retirement.home());
      if (is_node ? retirement.order_in_graph(home) : retirement.order_on_home(home)) {
        const bool may_fill =
            home.is_live() && policy.unordered_user != UnorderedUser::importer_after_free;
        tell_hooks_of_free(block, may_fill ? home.handle() : nullptr);
        return policy.deallocate(policy.policy, grant.data, grant.bytes, home.state().stream());
      }
    }
    if (!detached) detached = policy.detach(policy.policy);
    keep_loaded(reinterpret_cast<const void*>(policy.deallocate));
    std::function<void()> job = [=, &context, deallocate = policy.deallocate] {
      if (context.alive()) {
        const CallScope job_scope(context);
        const Stream aside = context.service_stream();
        if (!is_node || is_allocated(grant.data)) {
          deallocate(detached.get(), grant.data, grant.bytes, aside);
          consume_error(cudaStreamSynchronize(aside));  // so that drain() sees it done
        }
      } else if (is_mapped) {
        unmap_exportable(grant.data, exportable_size(grant.bytes, context.device()));
      }
      if (status != Context::Status::dead) tell_hooks_of_free(block, nullptr);
    };
    retire(retirement.prerequisites(), context.known_dead() ? 0 : grant.bytes,
           DeviceShare::of(context).deferred(),
           policy.is_users ? as_users_code(std::move(job)) : std::move(job),
           policy.makes_graph_nodes ? JobKind::prompt : JobKind::blocking);
  });
}

void policy_release(AllocationRecord& ended, const void* data) {
  refuse_if_forked();
  auto& record = static_cast<PolicyRecord&>(ended);
  refuse_if(data != record.grant.data,
            "{} cannot be released: it was aligned inside the policy's allocation at {}", data,
            record.grant.data);
  if (UseSet* const uses = record.uses.load(); uses != nullptr && record.home->context().alive()) {
    const CallScope scope(record.home->context());
    const ActiveStream home(*record.home);
    home.require_usable();
    uses->order_before(home, "release");
  }
  tell_hooks_of_free(event_of(record), nullptr);
  const RecordPtr recycle(&record);
  const Retirement retirement(record);
}

}  // namespace gpubuf::detail
