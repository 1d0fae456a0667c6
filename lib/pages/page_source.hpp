// Where a device pool gets its memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/bytes.hpp"
#include "cuda/context.hpp"
#include "heap/bundle.hpp"
#include "pages/physical_page.hpp"

namespace gpubuf::detail {

/// Every block starts at a multiple of this, as with cudaMalloc: textures need it.
inline constexpr std::size_t block_unit = 512;

/// The largest page but for the coarse ones of very large requests.
inline constexpr std::size_t usual_page_bytes = 8 * mib;

/// The unit in which memory goes back to the driver.
struct Page {
  heap::Range range;
  PhysicalPage memory;  // empty for a slab
};

/// What a request for memory ran into.
enum class Shortage { none, limit, device, addresses };

/// Members need a CallScope, and may be called from several threads.
class PageSource {
public:
  virtual ~PageSource() = default;

  /// Sizes are multiples of this.
  [[nodiscard]] virtual std::size_t unit() const noexcept = 0;
  /// The least that is worth asking for, for a stream that has `held` bytes.
  [[nodiscard]] virtual std::size_t step(std::size_t held) const noexcept = 0;
  /// Whether a page can be given another address.
  [[nodiscard]] virtual bool can_move() const noexcept = 0;
  /// Whether grow() would put `bytes` right at `end`, where they merge with what lies below.
  [[nodiscard]] virtual bool can_extend(std::uintptr_t end, std::size_t bytes) = 0;

  /// Lays `bytes` of new memory and the idle pages in `pages` side by side in one region, and
  /// leaves them all in `pages`. If it fails, `pages` has those that are still as they were.
  [[nodiscard]] virtual Shortage grow(std::uintptr_t end, std::size_t bytes,
                                      std::vector<Page>& pages) = 0;
  /// The GPU must be done with the page.
  virtual void release(Page page) noexcept = 0;
};

struct SourceOptions {
  std::size_t max_bytes;
  bool peer_access;
};

std::unique_ptr<PageSource> make_mapped_source(Context& context, const SourceOptions& options);
std::unique_ptr<PageSource> make_slab_source(Context& context, const SourceOptions& options);

/// The devices whose kernels can reach this one's memory.
std::vector<int> peers_of(int device);

struct DeviceMemory {
  std::size_t free = 0;
  std::size_t total = 0;

  /// Of the current context's device.
  static DeviceMemory now() {
    DeviceMemory memory;
    check(cudaMemGetInfo(&memory.free, &memory.total), "cudaMemGetInfo");
    return memory;
  }
};

}  // namespace gpubuf::detail
