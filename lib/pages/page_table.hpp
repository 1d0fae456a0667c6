// The pages that a device pool has, and its limit.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "base/bytes.hpp"
#include "base/spin_lock.hpp"
#include "heap/heap.hpp"
#include "pages/page_source.hpp"

namespace gpubuf::detail {

/// Thread-safe, but only one thread at a time may grow it. Members that call the source need a
/// CallScope. Pages that are passed in must be idle, and in no heap.
class PageTable {
public:
  PageTable(std::unique_ptr<PageSource> source, std::size_t max_bytes) noexcept
      : source_(std::move(source)), max_bytes_(max_bytes) {}
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable();

  [[nodiscard]] PageSource& source() const noexcept { return *source_; }
  [[nodiscard]] std::size_t max_bytes() const noexcept { return max_bytes_; }
  [[nodiscard]] std::size_t reserved() const noexcept { return reserved_.load(); }
  [[nodiscard]] std::size_t peak_reserved() const noexcept { return peak_reserved_.load(); }
  void reset_peak() noexcept { peak_reserved_.store(reserved()); }
  /// What the limit still allows, in whole units.
  [[nodiscard]] std::size_t room() const noexcept {
    return round_down(max_bytes_ - reserved(), source_->unit());
  }

  /// Puts one range into `grown`: `bytes` of new memory beside the pages in `moved`, at `end` if
  /// there is room. If it fails, `moved` keeps those that still exist.
  [[nodiscard]] Shortage grow(std::uintptr_t end, std::size_t bytes, heap::Bundle& moved,
                              heap::Bundle& grown);
  void release(heap::Bundle&& pages) noexcept;

  /// Takes whole pages out of a heap's free blocks until `into` has `bytes`, or `misses` blocks
  /// have turned out to hold none. The block that ends at `spared` is left alone.
  void extract_pages(heap::Heap& heap, std::size_t bytes, std::size_t misses, std::uintptr_t spared,
                     heap::Bundle& into) const;

  /// Whether pages cover all of a range.
  [[nodiscard]] bool covers(std::uintptr_t address, std::size_t bytes) const noexcept;

private:
  using Pages = std::map<std::uintptr_t, Page>;

  [[nodiscard]] Pages::node_type take(std::uintptr_t address) noexcept;

  const std::unique_ptr<PageSource> source_;
  const std::size_t max_bytes_;
  std::atomic<std::size_t> reserved_{0};
  std::atomic<std::size_t> peak_reserved_{0};

  mutable SpinLock<LockRank::page_table> lock_;
  Pages pages_;
};

}  // namespace gpubuf::detail
