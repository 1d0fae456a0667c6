#include "buffer/when_idle.hpp"

#include "lifetime/use_set.hpp"
#include "order/deferred.hpp"
#include "order/stream_table.hpp"
#include "pool/device_share.hpp"

namespace gpubuf::detail {

void free_when_idle(const Stream& stream, std::size_t bytes, std::function<void(Context&)> free) {
  const StreamRef state = resolve(stream);
  Context& context = state->context();
  Prerequisites idle;
  add_work_of(*state, 0, idle);
  auto counted = idle.waits_for_graph() ? nullptr : DeviceShare::of(context).deferred().add(bytes);
  defer(std::move(idle),
        [&context, free = std::move(free), counted = std::move(counted)] { free(context); });
}

}  // namespace gpubuf::detail
