// The live bytes of a sleeping pool, in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/device_buffer.hpp>
#include <gpubuf/snapshot_data.hpp>
#include <gpubuf/stream.hpp>
#include <span>
#include <vector>

#include "heap/bundle.hpp"

namespace gpubuf::detail {

class SavedContents {
public:
  /// Makes room for blocks, which are sorted. Throws OutOfMemory if the host has none.
  explicit SavedContents(std::span<const Snapshot::Block> blocks);
  SavedContents(const SavedContents&) = delete;
  SavedContents& operator=(const SavedContents&) = delete;
  ~SavedContents();

  /// Makes the host's pages for what lies below a device address, and has none yet. It may run
  /// beside a `save` below the last such address.
  void make_pages_below(std::uintptr_t address) noexcept;
  /// Makes the destructor quick. The contents are lost.
  void discard() noexcept;

  // These take one row of pages at a time, so that no copy crosses from one reservation to another.

  /// Queues the copy of what the same blocks have within `pages`.
  void save(std::span<const Snapshot::Block> blocks, const heap::Range& pages,
            const Stream& stream);
  /// Queues the copy back of what those of the blocks that still live have within `pages`.
  void restore(std::span<const Snapshot::Block> blocks, const heap::Range& pages,
               const Stream& stream) const;

private:
  /// Blocks that lie side by side.
  struct Stretch {
    std::uintptr_t address;
    std::size_t size;
    std::size_t offset;  // in the host's memory
  };

  template <std::invocable<DeviceView<std::byte>, std::span<std::byte>> Visit>
  void for_each_part(std::span<const Snapshot::Block> blocks, const heap::Range& pages, int device,
                     Visit visit) const;
  static std::vector<Stretch> stretches_of(std::span<const Snapshot::Block> blocks);

  std::vector<Stretch> stretches_;
  std::size_t bytes_ = 0;
  std::size_t made_ = 0;  // of those, the ones that have pages; whole huge ones, but at the end
  std::byte* memory_ = nullptr;
};

}  // namespace gpubuf::detail
