// The live bytes of a sleeping pool, in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/snapshot_data.hpp>
#include <gpubuf/stream.hpp>
#include <span>
#include <vector>

#include "heap/bundle.hpp"

namespace gpubuf::detail {

class SavedContents {
public:
  /// Copies blocks, which are sorted and which no work is touching. Throws OutOfMemory if the host
  /// has no room for them.
  SavedContents(std::span<const Snapshot::Block> blocks, const Stream& stream);
  SavedContents(const SavedContents&) = delete;
  SavedContents& operator=(const SavedContents&) = delete;
  ~SavedContents();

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

  explicit SavedContents(std::span<const Snapshot::Block> blocks);
  static std::vector<Stretch> stretches_of(std::span<const Snapshot::Block> blocks);

  std::vector<Stretch> stretches_;
  std::size_t bytes_ = 0;
  std::byte* memory_ = nullptr;
};

}  // namespace gpubuf::detail
