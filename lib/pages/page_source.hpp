// Where a device pool gets its memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "cuda/context.hpp"
#include "heap/heap.hpp"

namespace gpubuf::detail {

/// The unit in which memory goes back to the driver.
using Page = heap::Range;

/// Members need a CallScope, and may be called from several threads.
class PageSource {
public:
  virtual ~PageSource() = default;

  /// Sizes are multiples of this.
  [[nodiscard]] virtual std::size_t unit() const noexcept = 0;
  /// The least that is worth asking for, for a stream that has `held` bytes.
  [[nodiscard]] virtual std::size_t step(std::size_t held) const noexcept = 0;
  /// Whether grow() would put `bytes` right at `end`, where they merge with what lies below.
  [[nodiscard]] virtual bool can_extend(std::uintptr_t end, std::size_t bytes) = 0;

  /// Adjacent pages of one region, or none if the device is full. All or nothing.
  virtual std::vector<Page> grow(std::uintptr_t end, std::size_t bytes) = 0;
  /// The GPU must be done with the page.
  virtual void release(const Page& page) = 0;
};

struct SourceOptions {
  std::size_t max_bytes;
  bool peer_access;
};

bool has_virtual_memory(const Context& context);
std::unique_ptr<PageSource> make_mapped_source(Context& context, const SourceOptions& options);
std::unique_ptr<PageSource> make_slab_source(Context& context, const SourceOptions& options);

/// The devices whose kernels can reach this one's memory.
std::vector<int> peers_of(int device);

}  // namespace gpubuf::detail
