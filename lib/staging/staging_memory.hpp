// The bounded pinned memory that staged copies and batches borrow.
#pragma once

#include <cstddef>
#include <memory>

#include "order/active_stream.hpp"
#include "pinned/pinned_pool_state.hpp"

namespace gpubuf::detail {

/// Starts at a page. Whoever drops it must know that the GPU is done with it.
class StagingBlock {
public:
  /// Never waits for another copy: the block is empty if staging is off or has no room.
  StagingBlock(std::size_t bytes, Context& context);
  StagingBlock(const StagingBlock&) = delete;
  StagingBlock& operator=(const StagingBlock&) = delete;
  ~StagingBlock() { free_after(nullptr); }

  explicit operator bool() const noexcept { return data_ != nullptr; }
  [[nodiscard]] std::byte* data() const noexcept { return data_; }

  // Both leave it empty.
  void free_after(const FencePtr& fence) noexcept;
  void leak() noexcept { data_ = nullptr; }

private:
  std::shared_ptr<PinnedPoolState> pool_;
  std::byte* data_ = nullptr;
};

/// A block for the length of one call on a stream.
class StagingLease {
public:
  StagingLease(std::size_t bytes, const ActiveStream& stream)
      : stream_(stream), block_(bytes, stream.context()) {}
  StagingLease(const StagingLease&) = delete;
  StagingLease& operator=(const StagingLease&) = delete;
  /// Waits for the stream, unless it has been told when the GPU is done.
  ~StagingLease();

  explicit operator bool() const noexcept { return bool(block_); }
  [[nodiscard]] std::byte* data() const noexcept { return block_.data(); }

  /// Null if it is done already.
  void done_after(FencePtr fence) noexcept;

private:
  const ActiveStream& stream_;
  StagingBlock block_;
  FencePtr done_;
  bool accounted_for_ = false;
};

/// The bound on all leases together; 0 while staging is off.
std::size_t staging_limit() noexcept;

}  // namespace gpubuf::detail
