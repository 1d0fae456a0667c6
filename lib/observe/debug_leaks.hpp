// The blocks that are live, for the list at exit.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "observe/debug_observer.hpp"
#include "observe/label_table.hpp"

namespace gpubuf::detail {

[[nodiscard]] LabelPath label_of(const BlockEvent& allocated);

/// As in `4096 bytes at 0x7f00 (pool, device 0) for "weights"`.
std::string describe(const BlockEvent& block, const LabelPath& label);

class LeakList final : public BlockObserver {
public:
  void allocated(const BlockEvent& block) override;
  void freed(const BlockEvent& block) override;

  /// Oldest first; empty if nothing is live.
  [[nodiscard]] std::string text() const;

private:
  struct Entry {
    std::uint64_t number;
    BlockEvent block;
    LabelPath label;
  };

  std::uint64_t allocations_ = 0;
  std::unordered_map<const void*, Entry> live_;
};

}  // namespace gpubuf::detail
