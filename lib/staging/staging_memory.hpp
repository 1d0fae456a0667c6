// The bounded pinned memory that staged copies and batches borrow.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "base/scopes.hpp"
#include "cuda/errors.hpp"
#include "cuda/kernels.hpp"
#include "order/active_stream.hpp"
#include "order/fence.hpp"
#include "pinned/pinned_pool_state.hpp"

namespace gpubuf::detail {

/// Starts at a page. Never waits for another copy: it is empty if staging is off or has no room.
class StagingBlock : Immovable {
public:
  /// Whoever drops this one must know that the GPU is done with it.
  StagingBlock(std::size_t bytes, Context& context);
  /// For the length of one call. Dropping it waits for the stream, unless it is empty by then.
  StagingBlock(std::size_t bytes, const ActiveStream& stream)
      : StagingBlock(bytes, stream.context()) {
    user_ = &stream;
  }
  ~StagingBlock() {
    if (data_ == nullptr) return;
    if (user_ == nullptr || clean_up([&] { await_stream(user_->handle()); })) free_after(nullptr);
  }

  explicit operator bool() const noexcept { return data_ != nullptr; }
  [[nodiscard]] std::byte* data() const noexcept { return data_; }

  // Both leave it empty. The fence is null if the GPU is done already.
  void free_after(const FencePtr& fence) noexcept {
    if (data_ != nullptr) pool_->deallocate(std::exchange(data_, nullptr), fence);
  }
  void leak() noexcept { data_ = nullptr; }

private:
  std::shared_ptr<PinnedPoolState> pool_;
  std::byte* data_ = nullptr;
  const ActiveStream* user_ = nullptr;
};

/// The bound on all blocks together; 0 while staging is off.
std::size_t staging_limit() noexcept;

/// Such a wait can last as long as the program likes. So together they may have only a part of the
/// staging memory, the *allowance*, and the rest is always there for copies that can run.
class HeldBytes {
public:
  HeldBytes() noexcept = default;
  /// Empty unless `spare` more would still be left of the allowance.
  HeldBytes(std::size_t bytes, std::size_t spare) noexcept;
  HeldBytes(HeldBytes&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  HeldBytes& operator=(HeldBytes&&) = delete;
  ~HeldBytes();

  explicit operator bool() const noexcept { return bytes_ != 0; }

  /// Leaves this empty, and its bytes counted until a later call here finds `fence` reached. No
  /// thread watches the fence meanwhile, since the program may reset the device at any moment.
  void release_after(FencePtr fence);

  [[nodiscard]] static std::size_t allowance() noexcept;
  [[nodiscard]] static std::size_t left() noexcept;

private:
  std::size_t bytes_ = 0;
};

/// The copy kernel's work list. Each launch takes what was added since the last.
class PieceTable {
public:
  PieceTable(std::size_t capacity, const ActiveStream& stream)
      : block_(capacity * sizeof(CopyPiece), stream), capacity_(capacity) {}

  [[nodiscard]] StagingBlock& block() noexcept { return block_; }

  /// Of any length.
  void add(const CopyPiece& segment) noexcept {
    for (std::size_t at = 0; at < segment.bytes; at += CopyPiece::max_bytes) {
      GPUBUF_ASSERT(added_ < capacity_);
      pieces()[added_++] = {segment.from + at, segment.to + at,
                            std::min(CopyPiece::max_bytes, segment.bytes - at)};
    }
  }
  void launch(cudaStream_t stream) {
    if (added_ == launched_) return;
    check(launch_copy(pieces() + launched_, added_ - launched_, stream), "cudaLaunchKernel");
    launched_ = added_;
  }

private:
  CopyPiece* pieces() noexcept { return reinterpret_cast<CopyPiece*>(block_.data()); }

  StagingBlock block_;
  std::size_t capacity_;
  std::size_t added_ = 0;
  std::size_t launched_ = 0;
};

}  // namespace gpubuf::detail
