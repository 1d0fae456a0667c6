// The Shareable policy, and both ends of an export.
#include <gpubuf/shareable.hpp>

#include "base/text.hpp"
#include "cuda/errors.hpp"
#include "lifetime/use_set.hpp"
#include "order/active_stream.hpp"
#include "order/stream_table.hpp"
#include "pages/exportable.hpp"
#include "pool/limit.hpp"

namespace gpubuf {

using namespace detail;

void* Shareable::allocate(std::size_t bytes, const Stream& stream) const {
  const StreamScope scope(stream);
  const Context& context = scope.stream().context();
  auto* const data = static_cast<std::byte*>(map_exportable(bytes, context, peer_access));
  const auto undo = on_throw([&] { deallocate(data, bytes, stream); });
  // An importer can see the rest of the last page, which may hold what this process freed.
  const std::size_t rest = exportable_size(bytes, context.device()) - bytes;
  if (rest != 0) queue_memset(data + bytes, 0, rest, scope.stream().handle());
  return data;
}

void Shareable::deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept {
  if (!running()) return;
  retry_or_report([&] {
    const StreamRef state = resolve(stream);
    Context& context = state->context();
    Prerequisites idle;
    add_work_of(*state, 0, idle);
    retire(std::move(idle), bytes, DeviceShare::of(context).deferred(), [=, &context] {
      const LivingScope scope(context);
      unmap_exportable(data, exportable_size(bytes, context.device()));
    });
  });
}

bool detail::needs_all_pages(const Ticket& ticket, std::size_t bytes) {
  const CallScope scope(ticket.record->home->context());
  return exportable_size(bytes, ticket.device) >= ticket.record->bytes;
}

ExportedMemory detail::export_bytes(const Ticket& ticket, RawView memory) {
  if (memory.size_bytes == 0) return {};
  const CallScope scope(resolve(home_stream(ticket))->context());
  if (!needs_all_pages(ticket, memory.size_bytes)) {
    refuse(
        "a buffer of {} bytes with a capacity of {} cannot be exported, since an importer must map "
        "all of its pages; call shrink_to_fit, or resize it to its capacity",
        memory.size_bytes, ticket.record->bytes);
  }
  ExportedMemory exported(export_mapping(memory.data), memory.size_bytes);
  note_export(ticket);
  return exported;
}

SharedBuffer<std::byte> detail::import_bytes(const ExportedMemory& memory,
                                             std::size_t element_bytes, const Stream& stream) {
  const std::size_t bytes = memory.size_bytes();
  refuse_if(bytes % element_bytes != 0 || bytes > max_object_bytes,
            "exported memory of {} bytes cannot be an array of elements of {} bytes", bytes,
            element_bytes);
  if (bytes == 0) return DeviceBuffer<std::byte, Owning, Shareable>(0, stream).share();

  const Context& context = resolve(stream)->context();
  const CallScope scope(context);
  const std::size_t size = exportable_size(bytes, context.device());
  auto* const data = static_cast<std::byte*>(map_imported(memory.fd(), bytes, context.device()));
  std::shared_ptr<void> mapping(data, [size](void* mapped) { unmap_exportable(mapped, size); });
  return make_foreign(std::move(mapping), borrow(data, bytes, context.device()), stream);
}

}  // namespace gpubuf
