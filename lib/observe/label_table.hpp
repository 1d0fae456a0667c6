// The paths that label ids stand for.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/mutex.hpp"
#include "observe/labels.hpp"

namespace gpubuf::detail {

/// Outlives its id. Null is no label.
using LabelPath = std::shared_ptr<const std::string>;

/// An id keeps its path while it is held, or is in a pool's block, or a LabelReader may have seen
/// it there. So the table's size follows the blocks, not the number of labels ever made.
class LabelTable {
public:
  static LabelTable& instance();

  /// Every other member needs this. It also guards each thread's list of open labels.
  [[nodiscard]] auto lock() noexcept { return std::unique_lock(mutex_); }

  [[nodiscard]] LabelId hold(std::string_view path);
  void release(LabelId label) noexcept;
  [[nodiscard]] const LabelPath& path(LabelId label) const noexcept;

private:
  friend class LabelReader;

  static constexpr std::size_t fewest_between_sweeps = 4096;
  // A sweep reads every block, so with many blocks there are fewer sweeps.
  static constexpr std::size_t blocks_per_new_path = 32;

  struct Slot {
    LabelPath path;
    std::size_t holds = 0;
    std::uint64_t unused_since = 0;  // the first sweep that found no use since it was held, or 0
  };

  void sweep();

  Mutex<LockRank::innermost> mutex_;
  std::vector<Slot> slots_{1};
  std::vector<LabelId> vacant_;
  std::unordered_map<std::string_view, LabelId> ids_;
  std::size_t sweep_at_ = fewest_between_sweeps;
  std::uint64_t sweeps_ = 0;
  std::multiset<std::uint64_t> readers_;  // for each, the sweeps before it began
};

/// Ids that are read from live blocks while this lives keep their paths until it ends.
class LabelReader {
public:
  LabelReader();
  LabelReader(const LabelReader&) = delete;
  LabelReader& operator=(const LabelReader&) = delete;
  ~LabelReader();

  [[nodiscard]] LabelPath path(LabelId label) const noexcept;

private:
  LabelTable& table_ = LabelTable::instance();
  std::multiset<std::uint64_t>::iterator entry_;
};

[[nodiscard]] LabelPath current_label_path() noexcept;

}  // namespace gpubuf::detail
