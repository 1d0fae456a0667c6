// Copies between files and device buffers.
//
// A range of a file is treated like pageable memory: it is finished with when the call returns, so
// the call may block, and cannot be captured. An I/O error is a std::system_error that names the
// path and the offset.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <gpubuf/copy.hpp>
#include <gpubuf/detail/file_range.hpp>
#include <memory>
#include <span>
#include <string>
#include <utility>

#pragma GCC visibility push(default)

namespace gpubuf {

struct FileOptions {
  IoMode io_mode = IoMode::automatic;  ///< what the file's ranges start with
};

/// A counted handle to an open file or block device, safe to use from any thread. A directory, a
/// pipe or a socket is refused.
class File {
public:
  /// For reading.
  [[nodiscard]] static File open(const std::filesystem::path& path,
                                 const FileOptions& options = {});
  /// For writing and reading. A file that exists is emptied.
  [[nodiscard]] static File create(const std::filesystem::path& path,
                                   const FileOptions& options = {});
  /// For writing and reading a file that exists, whose contents stay.
  [[nodiscard]] static File open_for_update(const std::filesystem::path& path,
                                            const FileOptions& options = {});
  /// Duplicates the descriptor, so yours may be closed. Its position is neither used nor moved,
  /// and your locks on the file stay.
  [[nodiscard]] static File from_descriptor(int descriptor, const FileOptions& options = {});

  /// A handle is never empty, so a move copies.
  File(const File&) noexcept = default;
  File& operator=(const File&) noexcept = default;
  ~File() = default;

  /// In bytes, as it is now.
  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] const std::string& path() const noexcept;
  /// Stays the File's own.
  [[nodiscard]] int descriptor() const noexcept;

  /// A range may lie past the end: writing it extends the file, and reading it is an error.
  [[nodiscard]] FileRange range(std::uint64_t offset, std::size_t bytes) const;
  /// All that the file has now.
  [[nodiscard]] FileRange range() const { return range(0, size()); }

  /// For headers and the like: all of the host's bytes, through the page cache, or an error.
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;

  /// Waits for the writes that start_copy has been given, and until all is on the disk. Throws the
  /// failure of such a copy, unless another wait has.
  void sync() const;

private:
  File(std::shared_ptr<detail::OpenFile> file, const FileOptions& options) noexcept
      : file_(std::move(file)), options_(options) {}

  std::shared_ptr<detail::OpenFile> file_;
  FileOptions options_;
};

namespace detail {

void copy_file(const FileCopy& copy, const Stream& stream, Completion completion);

/// How many elements a range holds. Throws if that is no whole number, or they cannot be read.
std::size_t elements_to_read(const FileRange& range, std::size_t element_bytes,
                             const Stream& stream);

}  // namespace detail
}  // namespace gpubuf

#pragma GCC visibility pop

namespace gpubuf {

template <detail::DeviceDestination Destination>
void copy_async(const FileRange& source, Destination&& destination, const Stream& stream) {
  detail::copy_file({source, detail::operand(destination), true}, stream,
                    detail::Completion::queued);
}

template <DeviceRange Source>
void copy_async(Source&& source, const FileRange& destination, const Stream& stream) {
  detail::copy_file({destination, detail::operand(source), false}, stream,
                    detail::Completion::queued);
}

template <detail::DeviceDestination Destination>
void copy_sync(const FileRange& source, Destination&& destination, const Stream& stream) {
  detail::copy_file({source, detail::operand(destination), true}, stream,
                    detail::Completion::finished);
}

template <DeviceRange Source>
void copy_sync(Source&& source, const FileRange& destination, const Stream& stream) {
  detail::copy_file({destination, detail::operand(source), false}, stream,
                    detail::Completion::finished);
}

/// A new buffer on `stream`, with the upload queued.
template <detail::Element T = std::byte>
[[nodiscard]] DeviceBuffer<T> to_device(const FileRange& source, const Stream& stream,
                                        const Pooled& pool = {}) {
  DeviceBuffer<T> buffer(detail::elements_to_read(source, sizeof(T), stream), stream, pool);
  copy_async(source, buffer, stream);
  return buffer;
}

template <detail::Element T = std::byte, AllocationPolicy Policy>
requires(!std::same_as<Policy, DevicePool>)
    [[nodiscard]] DeviceBuffer<T, Owning, Policy> to_device(const FileRange& source,
                                                            const Stream& stream, Policy policy) {
  DeviceBuffer<T, Owning, Policy> buffer(detail::elements_to_read(source, sizeof(T), stream),
                                         stream, std::move(policy));
  copy_async(source, buffer, stream);
  return buffer;
}

}  // namespace gpubuf
