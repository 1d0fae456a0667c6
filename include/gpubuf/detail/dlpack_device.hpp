// Where a tensor's memory is, and which streams go with it. It is compiled, and needs no dlpack.h.
#pragma once

#include <gpubuf/detail/ticket.hpp>
#include <gpubuf/stream.hpp>

#pragma GCC visibility push(default)

namespace gpubuf::detail {

enum class MemoryKind { device, pinned, managed };

/// `data` is memory that `device` reaches.
MemoryKind memory_kind(const void* data, int device);

/// DLPack's streams 1 and 2 are the default streams of the tensor's device, while a Stream binds
/// them to the current one. Any other stream comes back as it is.
Stream tensor_stream(const Stream& stream, int device);

/// use_on, except that the handle of a raw stream is not kept: its owner may destroy it before the
/// deleter is called. The free then waits for the whole device, in the background.
void announce_consumer(const Ticket& ticket, const Stream& stream);

}  // namespace gpubuf::detail

#pragma GCC visibility pop
