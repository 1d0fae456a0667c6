// The copy behind resize and clone.
#include <gpubuf/owning_buffer.hpp>

#include "cuda/errors.hpp"
#include "lifetime/stream_call.hpp"

namespace gpubuf::detail {

void copy_contents(const Ticket& source, const void* from, const Ticket& destination,
                   const void* to, std::size_t bytes) {
  if (bytes == 0) return;
  StreamCall call(home_stream(source));
  if (UseSet* const uses = source.record->uses.load())
    uses->order_before(call.stream(), "resize or clone");
  call.touch(source.record);
  call.touch(destination.record);
  check(cudaMemcpyAsync(const_cast<void*>(to), from, bytes, cudaMemcpyDefault, call.handle()),
        "cudaMemcpyAsync", bytes);
}

}  // namespace gpubuf::detail
