// A range of a file as the library sees it. Unlike <gpubuf/file.hpp>, this adds no name to
// namespace gpubuf, so the core may include it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <gpubuf/detail/operand.hpp>
#include <memory>

namespace gpubuf::detail {

class OpenFile;
struct ProgressReport;

enum class IoMode : unsigned char { automatic, cached, direct };

struct FileSpan {
  std::shared_ptr<OpenFile> file;
  std::uint64_t offset = 0;
  std::size_t bytes = 0;
  IoMode mode = IoMode::automatic;
  std::shared_ptr<const ProgressReport> progress;  // may be null
};

/// A copy between a file and device memory.
struct FileCopy {
  FileSpan span;
  Operand device;
  bool reads_file = false;
};

/// Throws unless the two sides can be copied.
[[gnu::visibility("default")]] void check_file_copy(const FileCopy& copy);

template <class R>
concept DeviceDestination = DeviceRange<R> && Writable<R>;

}  // namespace gpubuf::detail
