// A range of a file, apart from <gpubuf/file.hpp> so that a batch needs no <filesystem>.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <gpubuf/detail/operand.hpp>
#include <memory>
#include <utility>

namespace gpubuf::detail {

class OpenFile;
struct FileCopy;

}  // namespace gpubuf::detail

#pragma GCC visibility push(default)

namespace gpubuf {

/// How a range is read or written:
///   automatic  through the page cache, but for long, uncached reads of a file too large to keep
///   cached     through the page cache
///   direct     with O_DIRECT, as far as the file system allows; any offset and size will do
enum class IoMode : unsigned char { automatic, cached, direct };

/// Is given the bytes of a range that have been read or written so far, and the range's size. If it
/// throws, the copy ends with that exception.
using ProgressCallback = std::function<void(std::size_t done, std::size_t total)>;

/// Some bytes of a file, which it keeps open. They have no type, and match any element type.
class FileRange {
public:
  [[nodiscard]] std::uint64_t offset() const noexcept { return offset_; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return bytes_; }
  [[nodiscard]] IoMode io_mode() const noexcept { return mode_; }

  /// `offset` counts from the start of this range. Throws std::out_of_range.
  [[nodiscard]] FileRange subrange(std::size_t offset, std::size_t bytes) const;
  [[nodiscard]] FileRange with_io_mode(IoMode mode) const;
  /// The callback runs on the thread that makes the copy; under start_copy, on one of the
  /// library's, where it must neither block nor call CUDA or gpubuf.
  [[nodiscard]] FileRange with_progress(ProgressCallback callback) const;

private:
  friend class File;
  friend struct detail::FileCopy;

  FileRange(std::shared_ptr<detail::OpenFile> file, std::uint64_t offset, std::size_t bytes,
            IoMode mode) noexcept
      : file_(std::move(file)), offset_(offset), bytes_(bytes), mode_(mode) {}

  std::shared_ptr<detail::OpenFile> file_;
  std::uint64_t offset_;
  std::size_t bytes_;
  IoMode mode_;
  std::shared_ptr<const ProgressCallback> progress_;  // may be null
};

}  // namespace gpubuf

#pragma GCC visibility pop

namespace gpubuf::detail {

/// A copy between a file and device memory.
struct FileCopy {
  FileRange range;
  Operand device;
  bool reads_file = false;

  [[nodiscard]] const std::shared_ptr<OpenFile>& file() const noexcept { return range.file_; }
  [[nodiscard]] const ProgressCallback* progress() const noexcept { return range.progress_.get(); }
  [[nodiscard]] std::uint64_t offset() const noexcept { return range.offset_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return range.bytes_; }
  [[nodiscard]] std::uint64_t end() const noexcept { return offset() + bytes(); }
};

/// Throws unless the two sides can be copied.
[[gnu::visibility("default")]] void check_file_copy(const FileCopy& copy);

template <class R>
concept DeviceDestination = DeviceRange<R> && Writable<R>;

}  // namespace gpubuf::detail
