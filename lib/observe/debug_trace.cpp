#include "observe/debug_trace.hpp"

#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "base/text.hpp"

namespace gpubuf::detail {

TraceRecorder::TraceRecorder(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "we")) {
  write("# gpubuf-trace 2\n");
}

void TraceRecorder::allocated(const BlockEvent& block) {
  if (!file_ || block.device < 0) return;
  const std::size_t stream =
      streams_.try_emplace(block.stream_serial, streams_.size()).first->second;
  // With none free, the slots in use are exactly those below their count.
  const std::size_t slot = free_slots_.empty() ? slots_.size() : free_slots_.back();
  if (!slots_.emplace(block.data, slot).second) return;
  if (!free_slots_.empty()) free_slots_.pop_back();
  write(formatted("a {} {} {}\n", slot, block.bytes, stream));
}

void TraceRecorder::freed(const BlockEvent& block) {
  const auto found = slots_.find(block.data);
  if (!file_ || found == slots_.end()) return;
  const std::string line = formatted("f {}\n", found->second);
  free_slots_.push_back(found->second);
  slots_.erase(found);
  write(line);
}

void TraceRecorder::write(const std::string& line) {
  if (file_ && std::fputs(line.c_str(), file_.get()) >= 0 && std::fflush(file_.get()) == 0) return;
  const int cause = errno;
  file_.reset();
  throw std::invalid_argument(formatted("cannot write the trace \"{}\": {}", path_,
                                        std::generic_category().message(cause)));
}

}  // namespace gpubuf::detail
