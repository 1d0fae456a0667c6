// Records device allocations in the format that the benchmark replays.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <system_error>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/system.hpp"
#include "base/text.hpp"
#include "observe/hooks.hpp"

namespace gpubuf::detail {

/// Each line is written at once, so a crash loses none and a forked child repeats none.
class TraceRecorder final : public BlockObserver {
public:
  /// Throws std::invalid_argument if the file cannot be written.
  explicit TraceRecorder(std::string path)
      : path_(std::move(path)), file_(std::fopen(path_.c_str(), "we")) {
    write("# gpubuf-trace 2\n");
  }

  void allocated(const BlockEvent& block) override {
    if (!file_ || block.device < 0) return;
    const std::size_t stream =
        streams_.try_emplace(block.stream_serial, streams_.size()).first->second;
    // With none free, the slots in use are exactly those below their count.
    const std::size_t slot = free_slots_.empty() ? slots_.size() : free_slots_.back();
    if (!slots_.emplace(block.data, slot).second) return;
    if (!free_slots_.empty()) free_slots_.pop_back();
    write(formatted("a {} {} {}\n", slot, block.bytes, stream));
  }

  void freed(const BlockEvent& block) override {
    const auto found = slots_.find(block.data);
    if (!file_ || found == slots_.end()) return;
    const std::string line = formatted("f {}\n", found->second);
    free_slots_.push_back(found->second);
    slots_.erase(found);
    write(line);
  }

private:
  /// The first failure throws, and ends the trace.
  void write(const std::string& line) {
    if (file_ && std::fputs(line.c_str(), file_.get()) >= 0 && std::fflush(file_.get()) == 0)
      return;
    const int cause = errno;
    file_.reset();
    throw std::invalid_argument(formatted("cannot write the trace \"{}\": {}", path_,
                                          std::generic_category().message(cause)));
  }

  std::string path_;
  CFile file_;
  std::unordered_map<const void*, std::size_t> slots_;
  std::vector<std::size_t> free_slots_;
  std::unordered_map<std::uint64_t, std::size_t> streams_;  // from serial to number in the file
};

}  // namespace gpubuf::detail
