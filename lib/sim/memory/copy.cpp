#include "sim/memory/copy.hpp"

#include <algorithm>
#include <cstring>

#include "sim/capture.hpp"

namespace gpubuf::sim::detail {
namespace {

// Behind a busy stream, an H200 took pageable uploads of up to this size without waiting.
constexpr std::size_t largest_staged_upload = std::size_t{1} << 20;

// In rising order of strength.
enum class Wait {
  none,
  until_source_is_read,  // promises nothing about the device's side, so the host learns nothing
  until_complete,
};

bool is_on_host(const Extent& extent) {
  const auto region = region_at(extent.address);
  return extent.pageable || (region && region->is_host_memory());
}

Extent make_extent(const Copy& copy, bool write) {
  const std::uintptr_t address = address_of(write ? copy.destination : copy.source);
  const std::size_t pitch = write ? copy.destination_pitch : copy.source_pitch;
  require(address != 0);
  require(copy.rows == 1 || (pitch >= copy.width && pitch <= INT32_MAX),
          cudaErrorInvalidPitchValue);
  const Extent extent{address, copy.width, copy.rows, pitch, write, is_pageable(address)};
  // A range is wholly registered or wholly pageable.
  require(!extent.pageable || regions_in(address, extent.length()).empty());
  return extent;
}

void check_direction(cudaMemcpyKind kind, const Extent& extent) {
  if (kind == cudaMemcpyDefault) return;
  const bool said_device = kind == cudaMemcpyDeviceToDevice ||
                           kind == (extent.write ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost);
  if (said_device ? !extent.pageable : !is_device_address(extent.address)) return;
  refuse(ViolationKind::invalid_copy, std::string("the direction says that ") +
                                          hex(extent.address) + " is " +
                                          (said_device ? "device" : "host") + " memory");
}

void check_context(const Extent& extent, const Stream& stream) {
  if (stream.device == current_device()) return;
  const auto region = region_at(extent.address);
  if (!region || region->kind != Region::Kind::pool) return;
  refuse(ViolationKind::wrong_device, "a copy of pool memory needs its stream's device, " +
                                          std::to_string(stream.device) + ", to be current");
}

void check_overlap(const std::vector<Extent>& extents) {
  if (extents.size() == 2 && (extents[0].address >= extents[1].address + extents[1].length() ||
                              extents[1].address >= extents[0].address + extents[0].length())) {
    return;
  }
  std::vector<Extent> rows;
  for (const Extent& extent : extents) {
    for (std::size_t row = 0; row < extent.rows; ++row) {
      rows.push_back({.address = extent.address + row * extent.pitch,
                      .width = extent.width,
                      .write = extent.write});
    }
  }
  std::ranges::sort(rows, {}, &Extent::address);
  std::uintptr_t touched_up_to = 0;
  std::uintptr_t written_up_to = 0;
  for (const Extent& row : rows) {
    if (row.address < (row.write ? touched_up_to : written_up_to)) {
      refuse(ViolationKind::invalid_copy,
             "a destination overlaps another range of the call at " + hex(row.address));
    }
    touched_up_to = std::max(touched_up_to, row.address + row.length());
    if (row.write) written_up_to = row.address + row.length();
  }
}

using Staging = std::vector<std::vector<std::byte>>;

// Reads the source now, and points the extent at the copy.
void stage(Extent& source, Staging& staging) {
  auto& bytes = staging.emplace_back(source.width * source.rows);
  for (std::size_t row = 0; row < source.rows; ++row) {
    std::memcpy(bytes.data() + row * source.width, to_pointer(source.address + row * source.pitch),
                source.width);
  }
  source.address = address_of(bytes.data());
  source.pitch = source.width;
}

Wait plan(Copy::Read read, Extent& source, const Extent& destination, Form form, Staging& staging) {
  const bool from_host = is_on_host(source);
  const bool to_host = is_on_host(destination);
  if (destination.pageable) return Wait::until_complete;
  if (read == Copy::Read::in_stream_order) return Wait::none;
  if (read == Copy::Read::by_the_rules) {
    if (to_host && (from_host || form == Form::synchronous)) return Wait::until_complete;
    if (!source.pageable) {
      return from_host && form == Form::synchronous ? Wait::until_complete : Wait::none;
    }
  }
  if (!source.pageable || source.width * source.rows > largest_staged_upload) {
    return Wait::until_source_is_read;
  }
  stage(source, staging);
  return Wait::none;
}

void move_bytes(const Span& source, const Span& destination) {
  for (std::size_t row = 0; row < source.extent.rows; ++row) {
    std::size_t offset = row * source.extent.pitch;
    destination.for_each_part(row * destination.extent.pitch, source.extent.width,
                              [&](std::byte* part, std::size_t size) {
                                if (part) source.read(offset, part, size);
                                offset += size;
                              });
  }
}

void fill_bytes(const Span& span, std::span<const std::byte> pattern) {
  const Extent& extent = span.extent;
  const bool zeroes = pattern.size() == 1 && pattern[0] == std::byte{0} && extent.rows == 1;
  if (zeroes && span.regions.size() == 1 && span.is_intact()) {
    const Region& region = *span.regions[0];
    if (region.storage) return region.storage->clear(extent.address - region.begin, extent.width);
  }
  const auto fill_part = [&](std::byte* part, std::size_t size) {
    if (!part) return;
    std::memcpy(part, pattern.data(), pattern.size());
    for (std::size_t filled = pattern.size(); filled < size; filled *= 2) {
      std::memcpy(part + filled, part, std::min(filled, size - filled));
    }
  };
  for (std::size_t row = 0; row < span.extent.rows; ++row) {
    span.for_each_part(row * span.extent.pitch, span.extent.width, fill_part);
  }
}

}  // namespace

void submit_copies(std::span<const Copy> copies, cudaStream_t handle, Form form, Engine engine) {
  const auto stream = find_stream(handle);
  if (form == Form::synchronous) {
    forbid_on_capturing_stream(*stream);
    if (stream->kind == Stream::Kind::legacy) forbid_legacy_stream_in_capture(stream->device);
    forbid_unsafe_call();
  }
  Work work{.name = this_thread().call, .engine = engine};
  std::vector<Copy::Read> reads;
  for (const Copy& copy : copies) {
    require(static_cast<unsigned>(copy.kind) <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
    if (copy.width == 0 || copy.rows == 0) continue;
    for (const bool write : {false, true}) {
      const Extent& extent = work.extents.emplace_back(make_extent(copy, write));
      check_direction(copy.kind, extent);
      if (engine != Engine::peer_copy) check_context(extent, *stream);
    }
    reads.push_back(copy.read);
  }
  if (reads.empty()) return;
  check_bounds(work, *stream);
  check_overlap(work.extents);

  // A graph keeps the addresses, pageable ones too, and reads them at each launch.
  const auto staging = std::make_shared<Staging>();
  Wait wait = Wait::none;
  const bool uploads_pageable = work.extents.front().pageable;
  const bool reads_late =
      device_at(stream->device).features.host_page_tables && form == Form::asynchronous;
  for (std::size_t i = 0; i < reads.size() && !is_capturing(*stream); ++i) {
    if (reads_late && reads[i] == Copy::Read::by_the_rules && work.extents[2 * i].pageable)
      reads[i] = Copy::Read::in_stream_order;
    wait = std::max(wait,
                    plan(reads[i], work.extents[2 * i], work.extents[2 * i + 1], form, *staging));
  }
  work.run = [staging](const std::vector<Span>& spans) {
    for (std::size_t i = spans.size(); i > 0; i -= 2) move_bytes(spans[i - 2], spans[i - 1]);
  };
  if (form == Form::synchronous) order_implicitly(*stream);
  const Marker earlier = stream->head;
  submit(*stream, std::move(work));

  const Marker copied = stream->head;
  if (form == Form::synchronous && uploads_pageable) synchronize(earlier, stream->device);
  if (wait == Wait::until_source_is_read) wait_until_done({&copied.last, 1}, stream->device);
  if (wait == Wait::until_complete) synchronize(copied, stream->device);
}

void submit_fill(Extent extent, std::span<const std::byte> pattern, cudaStream_t handle,
                 Form form) {
  const auto stream = find_stream(handle);
  if (form == Form::synchronous) forbid_on_capturing_stream(*stream);
  if (extent.width == 0 || extent.rows == 0) return;
  extent.pageable = is_pageable(extent.address);
  require((!extent.pageable || device_at(stream->device).features.host_page_tables) &&
          extent.address % pattern.size() == 0);
  require(extent.rows == 1 || extent.pitch >= extent.width);
  extent.write = true;
  submit(*stream, {.name = this_thread().call,
                   .extents = {extent},
                   .run = [bytes = std::vector(pattern.begin(), pattern.end())](
                              const std::vector<Span>& spans) { fill_bytes(spans[0], bytes); }});
  if (form == Form::synchronous && is_on_host(extent)) synchronize(stream->head, stream->device);
}

}  // namespace gpubuf::sim::detail
