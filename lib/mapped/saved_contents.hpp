// The live bytes of a sleeping pool, in host memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <gpubuf/copy.hpp>
#include <gpubuf/copy_batch.hpp>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/error.hpp>
#include <gpubuf/snapshot_data.hpp>
#include <gpubuf/stream.hpp>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "base/host_memory.hpp"
#include "base/scopes.hpp"
#include "base/system.hpp"
#include "base/text.hpp"
#include "heap/bundle.hpp"
#include "staging/cargo.hpp"

namespace gpubuf::detail {

class SavedContents : Immovable {
public:
  /// Makes room for blocks, which are sorted. Throws OutOfMemory if the host has none.
  explicit SavedContents(std::span<const Snapshot::Block> blocks)
      : stretches_(stretches_of(blocks)),
        bytes_(stretches_.empty() ? 0 : stretches_.back().offset + stretches_.back().size) {
    // Linux would grant more than there is, and kill the process halfway through the copy.
    try {
      if (bytes_ <= available_memory()) memory_ = static_cast<std::byte*>(allocate_host(bytes_, 1));
    } catch (const std::bad_alloc&) {  // the same error
    }
    if (memory_ != nullptr) return;
    throw OutOfMemory(bytes_, formatted("gpubuf: out of host memory in sleep: the pool has {} live "
                                        "bytes to save, and the host has about {} available",
                                        bytes_, available_memory()));
  }

  ~SavedContents() { free_host(memory_, bytes_, 1); }

  /// Makes the host's pages for what lies below a device address, and has none yet. It may run
  /// beside a `copy` below the last such address.
  void make_pages_below(std::uintptr_t address) noexcept {
    const auto after = std::ranges::lower_bound(stretches_, address, {}, &Stretch::address);
    if (after == stretches_.begin()) return;
    const Stretch& last = *std::prev(after);
    const std::size_t needed = last.offset + std::min(last.size, address - last.address);
    const std::size_t end = std::clamp(round_up(needed, huge_page_bytes), made_, bytes_);
    touch_pages(memory_ + made_, end - made_);
    made_ = end;
  }

  /// Makes the destructor quick. The contents are lost.
  void discard() noexcept { discard_pages(memory_, bytes_); }

  /// Queues the copy of what those of the blocks that still live have within `pages`. That is one
  /// row of pages at a time, so that no copy crosses from one reservation to another.
  void copy(std::span<const Snapshot::Block> blocks, const heap::Range& pages, Direction direction,
            const Stream& stream) const {
    CopyBatch small;
    const auto add = [&](auto from, auto to) {
      to.size() < smallest_own_copy ? small.add(from, to) : copy_async(from, to, stream);
    };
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
      const auto device = borrow<std::byte>(to_pointer(address), host.size(), stream.device());
      direction == Direction::upload ? add(host, device) : add(device, host);
    }
    small.submit(stream);
  }

private:
  /// Blocks that lie side by side.
  struct Stretch {
    std::uintptr_t address;
    std::size_t size;
    std::size_t offset;  // in the host's memory
  };

  // A smaller stretch goes in one batch with the others.
  static constexpr std::size_t smallest_own_copy = 16 * mib;

  static std::vector<Stretch> stretches_of(std::span<const Snapshot::Block> blocks) {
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

  std::vector<Stretch> stretches_;
  std::size_t bytes_ = 0;
  std::size_t made_ = 0;  // of those, the ones that have pages; whole huge ones, but at the end
  std::byte* memory_ = nullptr;
};

}  // namespace gpubuf::detail
