#include <algorithm>
#include <cstdio>
#include <gpubuf/label.hpp>
#include <gpubuf/memory_scope.hpp>
#include <optional>
#include <utility>

#include "base/process.hpp"
#include "base/text.hpp"
#include "observe/hooks.hpp"
#include "pool/device_pool_state.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

namespace gpubuf {
namespace detail {

/// A start and an end, not a push and a pop: scopes need not nest, nor stay on one thread.
class ProfilerRange : Immovable {
public:
#ifdef NVTX_VERSION
  explicit ProfilerRange(const char* label) noexcept : id_(nvtxRangeStartA(label)) {}
  ~ProfilerRange() { nvtxRangeEnd(id_); }

private:
  nvtxRangeId_t id_;
#else
  explicit ProfilerRange(const char*) noexcept {}
#endif
};

}  // namespace detail

class detail::ScopeState final : public BlockObserver {
public:
  ScopeState(std::string label, std::optional<DevicePool> pool)
      : label_(std::move(label)), pool_(std::move(pool)), range_(label_.c_str()), tag_(label_) {
    add_observer(*this);
  }
  ~ScopeState() {
    remove_observer(*this);
    if (forked() || !logging()) return;
    run_or_report([&] {
      std::fprintf(stderr,
                   "gpubuf: scope %s: device %+td bytes, peak %zu; pinned %+td bytes, peak %zu\n",
                   in_quotes(label_).c_str(), device_.change_bytes, device_.peak_bytes,
                   pinned_.change_bytes, pinned_.peak_bytes);
    });
  }

  void allocated(const BlockEvent& block) override {
    MemoryUsage* const usage = usage_for(block);
    if (usage == nullptr) return;
    ++usage->allocations;
    usage->change_bytes += static_cast<std::ptrdiff_t>(block.bytes);
    if (usage->change_bytes <= 0) return;
    usage->peak_bytes = std::max(usage->peak_bytes, static_cast<std::size_t>(usage->change_bytes));
  }

  void freed(const BlockEvent& block) override {
    MemoryUsage* const usage = usage_for(block);
    if (usage == nullptr) return;
    ++usage->frees;
    usage->change_bytes -= static_cast<std::ptrdiff_t>(block.bytes);
  }

private:
  friend class gpubuf::MemoryScope;

  MemoryUsage* usage_for(const BlockEvent& block) {
    if (block.device < 0) return &pinned_;
    const bool counted = pool_ ? block.pool == &DevicePoolState::of(*pool_) : block.pool != nullptr;
    return counted ? &device_ : nullptr;
  }

  std::string label_;
  std::optional<DevicePool> pool_;  // held, so that no other pool gets its address
  ProfilerRange range_;
  Label tag_;
  MemoryUsage device_;  // this and the next are guarded by lock_observers()
  MemoryUsage pinned_;
};

MemoryScope::MemoryScope(std::string label)
    : state_(std::make_unique<detail::ScopeState>(std::move(label), std::nullopt)) {}

MemoryScope::MemoryScope(std::string label, const DevicePool& pool)
    : state_(std::make_unique<detail::ScopeState>(std::move(label), pool)) {}

MemoryScope::~MemoryScope() = default;

const std::string& MemoryScope::label() const noexcept { return state_->label_; }

MemoryUsage MemoryScope::device_usage() const {
  const auto lock = detail::lock_observers();
  return state_->device_;
}

MemoryUsage MemoryScope::pinned_usage() const {
  const auto lock = detail::lock_observers();
  return state_->pinned_;
}

}  // namespace gpubuf
