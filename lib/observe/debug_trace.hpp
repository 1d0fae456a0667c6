// Records device allocations in the format that the benchmark replays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "observe/debug_observer.hpp"

namespace gpubuf::detail {

/// Each line is written at once, so a crash loses none and a forked child repeats none.
class TraceRecorder final : public BlockObserver {
public:
  /// Throws std::invalid_argument if the file cannot be written.
  explicit TraceRecorder(std::string path);

  void allocated(const BlockEvent& block) override;
  void freed(const BlockEvent& block) override;

private:
  struct Close {
    void operator()(std::FILE* file) const noexcept { std::fclose(file); }
  };

  /// The first failure throws, and ends the trace.
  void write(const std::string& line);

  std::string path_;
  std::unique_ptr<std::FILE, Close> file_;
  std::unordered_map<const void*, std::size_t> slots_;
  std::vector<std::size_t> free_slots_;
  std::unordered_map<std::uint64_t, std::size_t> streams_;  // from serial to number in the file
};

}  // namespace gpubuf::detail
