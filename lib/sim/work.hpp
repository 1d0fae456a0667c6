// Work that touches memory: finding the bytes, checking the access, and queueing it.
#pragma once

#include "sim/memory/region.hpp"
#include "sim/stream.hpp"

namespace gpubuf::sim::detail {

struct Extent {
  std::uintptr_t address = 0;
  std::size_t width = 0;
  std::size_t rows = 1;
  std::size_t pitch = 0;
  bool write = false;
  bool pageable = false;  // ordinary host memory, which on most devices only a copy can reach

  // From the first byte to the last. Fails if that overflows.
  std::size_t length() const;
};

// An extent and the regions under it, as they were when the work was queued.
struct Span {
  Extent extent;
  std::vector<RegionPtr> regions;  // adjacent; several only if mapped, and none if pageable

  // Calls `visit` on each contiguous part of a range, with null for memory that is gone.
  void for_each_part(std::size_t offset, std::size_t bytes,
                     const std::function<void(std::byte*, std::size_t)>& visit) const;

  void read(std::size_t offset, std::byte* destination, std::size_t bytes) const;
  void write(std::size_t offset, const std::byte* source, std::size_t bytes) const;
  bool is_intact() const;
};

// Decides whose memory the work can reach.
enum class Engine { kernel, copy, peer_copy };

struct Work {
  const char* name = "";
  Engine engine = Engine::kernel;
  std::vector<Extent> extents{};                         // none is empty
  std::function<void(const std::vector<Span>&)> run{};   // gets a span for each extent
  std::function<bool(const std::vector<Span>&)> gate{};  // as in an Operation
  bool host_polls = false;  // so once it has run, the host knows all that came before it
};

bool is_pageable(std::uintptr_t address);

// Fails unless the stream's device can reach every extent.
void check_bounds(const Work& work, const Stream& stream);

void submit(Stream& stream, Work work);

}  // namespace gpubuf::sim::detail
