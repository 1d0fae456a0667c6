// Where a device pool gets its memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "cuda/context.hpp"
#include "heap/bundle.hpp"
#include "order/wait_list.hpp"
#include "pages/address_space.hpp"
#include "pages/physical_page.hpp"

namespace gpubuf::detail {

/// Every block starts at a multiple of this, as with cudaMalloc: textures need it.
inline constexpr std::size_t block_unit = 512;

/// The largest page but for the coarse ones of very large requests.
inline constexpr std::size_t usual_page_bytes = 8 * mib;
/// No page is larger.
inline constexpr std::size_t largest_page_bytes = 64 * mib;

/// The unit in which memory goes back to the driver.
struct Page {
  heap::Range range;
  PhysicalPage memory;                          // empty for a slab, and while it sleeps
  std::shared_ptr<const AddressClaim> claim{};  // null if its addresses are the source's
  std::vector<std::uintptr_t> aliases{};        // its mapper's
};

/// Where new pages are to go.
struct Placement {
  std::uintptr_t end = 0;  ///< right here if there is room, and otherwise anywhere
  /// If not 0, the caller holds the addresses from `end` on, which are of this region.
  std::uintptr_t region = 0;
  /// If it holds them by this. No heap will cut up such pages, so they can be larger.
  std::shared_ptr<const AddressClaim> claim{};
  /// They are a small step for something that keeps growing, and so may be one page.
  bool is_one_step = false;
};

/// What a request for memory ran into.
enum class Shortage { none, limit, device, addresses };

class PageMapper;

/// Members need a CallScope, and may be called from several threads.
class PageSource {
public:
  virtual ~PageSource() = default;

  /// Sizes are multiples of this.
  [[nodiscard]] virtual std::size_t unit() const noexcept = 0;
  /// The least that is worth asking for, for a pool that has `held` bytes.
  [[nodiscard]] virtual std::size_t step(std::size_t held) const noexcept = 0;
  /// Null if a page cannot be parted from its address.
  [[nodiscard]] virtual PageMapper* mapper() noexcept = 0;
  [[nodiscard]] bool can_move() noexcept { return mapper() != nullptr; }
  /// Whether grow() would put `bytes` right at `end`, where they merge with what lies below.
  [[nodiscard]] virtual bool can_extend(std::uintptr_t end, std::size_t bytes) = 0;

  /// Lays `bytes` of new memory side by side in one region, and puts its pages in `pages`.
  [[nodiscard]] virtual Shortage grow(const Placement& place, std::size_t bytes,
                                      std::vector<Page>& pages) = 0;
  /// The GPU must be done with the page.
  virtual void release(Page page) noexcept = 0;
};

/// What more a source of mapped pages can do.
class PageMapper {
public:
  [[nodiscard]] virtual AddressSpace& addresses() noexcept = 0;
  /// For addresses that moved pages have left, and that work before `fence` may use. They cost no
  /// memory until one of those pages is given back, and are unmapped then or by unmap_former.
  virtual void unmap_after(const heap::Range& range, const FencePtr& fence) = 0;
  virtual void unmap_former() noexcept = 0;
  /// The most that the pool could ever have mapped.
  [[nodiscard]] virtual std::size_t most_bytes() const noexcept = 0;

  /// Maps pages that lie side by side at `address` as well. False if the device is full.
  [[nodiscard]] virtual bool map_again(std::span<Page* const> pages, std::uintptr_t address) = 0;
  /// The same as an *alias*: a second address that a page keeps, also through sleep, until it is
  /// removed. The GPU must be done with an alias by then, and the page must outlive it.
  [[nodiscard]] virtual bool add_alias(Page& page, std::uintptr_t address) = 0;
  virtual void remove_alias(Page& page, std::uintptr_t address) noexcept = 0;
  /// False if that failed, and the addresses must not be used again.
  [[nodiscard]] virtual bool unmap(const heap::Range& range) noexcept = 0;

  /// Gives a page's memory back and keeps its addresses.
  virtual void put_to_sleep(Page& page) noexcept = 0;
  /// New memory for sleeping pages that lie side by side. False if the device is full; then, as
  /// when it throws, they all sleep on.
  [[nodiscard]] virtual bool wake(std::span<Page* const> pages) = 0;

protected:
  ~PageMapper() = default;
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
