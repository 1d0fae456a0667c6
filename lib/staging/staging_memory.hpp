// The bounded pinned memory that staged copies and batches borrow.
#pragma once

#include <cstddef>
#include <memory>

#include "order/active_stream.hpp"
#include "pinned/pinned_pool_state.hpp"

namespace gpubuf::detail {

class StagingLease {
public:
  /// Never waits for another copy: the lease is empty if staging is off or has no room.
  StagingLease(std::size_t bytes, const ActiveStream& stream);
  StagingLease(const StagingLease&) = delete;
  StagingLease& operator=(const StagingLease&) = delete;
  /// Waits for the stream, unless it has been told when the GPU is done.
  ~StagingLease();

  explicit operator bool() const noexcept { return data_ != nullptr; }
  [[nodiscard]] std::byte* data() const noexcept { return data_; }

  /// Null if it is done already.
  void done_after(FencePtr fence) noexcept;

private:
  const ActiveStream& stream_;
  std::shared_ptr<PinnedPoolState> pool_;
  std::byte* data_ = nullptr;
  FencePtr done_;
  bool accounted_for_ = false;
};

/// The bound on all leases together; 0 while staging is off.
std::size_t staging_limit() noexcept;

}  // namespace gpubuf::detail
