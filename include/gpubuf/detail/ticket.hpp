// How a buffer or a view reaches the library's record of its memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/opaque.hpp>
#include <gpubuf/stream.hpp>

#pragma GCC visibility push(default)

namespace gpubuf::detail {

/// Records are recycled and never freed, so a stale ticket is safe to check: its generation
/// differs.
struct Ticket {
  AllocationRecord* record = nullptr;  // null for borrowed memory
  std::uint32_t generation = 0;
  int device = -1;

  friend bool operator==(const Ticket&, const Ticket&) = default;
};

struct Allocation {
  void* data = nullptr;
  Ticket ticket;
};

void use_on(const Ticket& ticket, const Stream& stream);
void done_on(const Ticket& ticket, const Stream& stream);

/// An empty Stream if there is no record.
const Stream& home_stream(const Ticket& ticket) noexcept;

void end_views(Ticket& ticket) noexcept;

}  // namespace gpubuf::detail

#pragma GCC visibility pop
