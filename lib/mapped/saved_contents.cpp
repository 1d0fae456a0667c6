#include "mapped/saved_contents.hpp"

#include <algorithm>
#include <gpubuf/copy.hpp>
#include <gpubuf/copy_batch.hpp>
#include <gpubuf/error.hpp>

#include "base/bytes.hpp"
#include "base/host_memory.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

// A smaller stretch goes in one batch with the others.
constexpr std::size_t smallest_own_copy = 16 * mib;

[[noreturn]] void throw_host_is_full(std::size_t bytes) {
  throw OutOfMemory(bytes, formatted("gpubuf: out of host memory in sleep: the pool has {} live "
                                     "bytes to save, and the host has about {} available",
                                     bytes, available_memory()));
}

}  // namespace

std::vector<SavedContents::Stretch> SavedContents::stretches_of(
    std::span<const Snapshot::Block> blocks) {
  std::vector<Stretch> stretches;
  std::size_t offset = 0;
  for (const Snapshot::Block& block : blocks) {
    if (stretches.empty() || stretches.back().address + stretches.back().size != block.address)
      stretches.push_back({block.address, 0, offset});
    stretches.back().size += block.size;
    offset += block.size;
  }
  return stretches;
}

SavedContents::SavedContents(std::span<const Snapshot::Block> blocks)
    : stretches_(stretches_of(blocks)),
      bytes_(stretches_.empty() ? 0 : stretches_.back().offset + stretches_.back().size) {
  // Linux would grant more than there is, and kill the process halfway through the copy.
  if (bytes_ > available_memory()) throw_host_is_full(bytes_);
  try {
    memory_ = static_cast<std::byte*>(allocate_host(bytes_, 1));
  } catch (const std::bad_alloc&) {
    throw_host_is_full(bytes_);
  }
}

SavedContents::~SavedContents() { free_host(memory_, bytes_, 1); }

void SavedContents::make_pages_below(std::uintptr_t address) noexcept {
  const auto after = std::ranges::lower_bound(stretches_, address, {}, &Stretch::address);
  if (after == stretches_.begin()) return;
  const Stretch& last = *std::prev(after);
  const std::size_t needed = last.offset + std::min(last.size, address - last.address);
  const std::size_t end = std::clamp(round_up(needed, huge_page_bytes), made_, bytes_);
  touch_pages(memory_ + made_, end - made_);
  made_ = end;
}

void SavedContents::discard() noexcept { discard_pages(memory_, bytes_); }

template <std::invocable<DeviceView<std::byte>, std::span<std::byte>> Visit>
void SavedContents::for_each_part(std::span<const Snapshot::Block> blocks, const heap::Range& pages,
                                  int device, Visit visit) const {
  const auto first = std::ranges::partition_point(blocks, [&](const Snapshot::Block& block) {
    return block.address + block.size <= pages.address;
  });
  const auto last = std::ranges::lower_bound(blocks, pages.end(), {}, &Snapshot::Block::address);
  for (const Stretch& live : stretches_of({first, last})) {
    const std::uintptr_t address = std::max(live.address, pages.address);
    const std::size_t size = std::min(live.address + live.size, pages.end()) - address;
    // Each lies in one that was saved, unless another thread allocated as the pool fell asleep.
    const auto after = std::ranges::upper_bound(stretches_, address, {}, &Stretch::address);
    if (after == stretches_.begin()) continue;
    const Stretch& saved = *std::prev(after);
    const std::size_t skip = address - saved.address;
    if (skip >= saved.size) continue;
    const std::span host(memory_ + saved.offset + skip, std::min(size, saved.size - skip));
    visit(borrow(static_cast<std::byte*>(to_pointer(address)), host.size(), device), host);
  }
}

void SavedContents::save(std::span<const Snapshot::Block> blocks, const heap::Range& pages,
                         const Stream& stream) {
  CopyBatch small;
  for_each_part(blocks, pages, stream.device(), [&](auto device, auto host) {
    host.size() < smallest_own_copy ? small.add(device, host) : copy_async(device, host, stream);
  });
  small.submit(stream);
}

void SavedContents::restore(std::span<const Snapshot::Block> blocks, const heap::Range& pages,
                            const Stream& stream) const {
  CopyBatch small;
  for_each_part(blocks, pages, stream.device(), [&](auto device, auto host) {
    host.size() < smallest_own_copy ? small.add(host, device) : copy_async(host, device, stream);
  });
  small.submit(stream);
}

}  // namespace gpubuf::detail
