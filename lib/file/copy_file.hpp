// Copies between files and the device that finish with the file before they return.
#pragma once

#include <gpubuf/file.hpp>
#include <vector>

#include "lifetime/stream_call.hpp"

namespace gpubuf::detail {

/// One checked, non-empty copy, on a stream of its memory's device.
void queue_file_copy(const FileCopy& copy, StreamCall& call, Completion completion);

/// The members of a batch that have a file, checked and sorted.
class FilePlan {
public:
  /// Throws if one cannot be made: then none has begun.
  FilePlan(const std::vector<FileCopy>& copies, const StreamCall& call);

  void run(StreamCall& call, const Stream& stream) const;

private:
  std::vector<const FileCopy*> reads_;
  std::vector<const FileCopy*> writes_;
  std::vector<const FileCopy*> elsewhere_;  // on another device than the stream
};

}  // namespace gpubuf::detail
