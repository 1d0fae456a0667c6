// A file's descriptors, and whole reads and writes through them. Makes no CUDA call.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "copy/pending_writes.hpp"
#include "order/outcome.hpp"

namespace gpubuf::detail {

/// Direct I/O needs addresses, offsets and sizes that are multiples of the disk's block size. This
/// suits all but the rarest disks, and on those the page cache takes over.
inline constexpr std::size_t direct_alignment = 4 * kib;

/// Thread-safe. Every failure is a std::system_error that names the path.
class OpenFile {
public:
  static std::shared_ptr<OpenFile> open(const std::string& path, int flags);
  static std::shared_ptr<OpenFile> duplicate(int descriptor);

  explicit OpenFile(std::string path) noexcept : path_(std::move(path)) {}
  ~OpenFile();

  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  [[nodiscard]] int descriptor() const noexcept { return cached_; }
  [[nodiscard]] FileId id() const noexcept { return id_; }
  [[nodiscard]] UnseenFailures& failures() noexcept { return failures_; }
  [[nodiscard]] std::uint64_t size() const;
  void sync() const;

  void require_readable(std::uint64_t offset, std::size_t bytes) const;
  void require_writable(std::uint64_t offset, std::size_t bytes) const;
  /// Throws if the file ends before the range does.
  void require_present(std::uint64_t offset, std::size_t bytes) const;

  /// Through the page cache.
  void read(std::uint64_t offset, std::span<std::byte> to) const;
  void write(std::uint64_t offset, std::span<const std::byte> from) const;

  /// Must have been true before the next two are called.
  [[nodiscard]] bool allows_direct_io();
  /// Fills the first `needed` bytes of `blocks`, and perhaps the rest.
  void read_direct(std::uint64_t offset, std::span<std::byte> blocks, std::size_t needed) const;
  /// What does not fill a block goes through the page cache.
  void write_direct(std::uint64_t offset, std::span<const std::byte> from) const;

  // Hints that a range is about to be written.

  /// Leaves the file's size as it is.
  void reserve(std::uint64_t offset, std::size_t bytes) const noexcept;
  /// Returns the size that the file had; UINT64_MAX if nothing was done.
  [[nodiscard]] std::uint64_t extend(std::uint64_t offset, std::size_t bytes) const noexcept;
  /// Frees the blocks of a range that `extend` added.
  void give_back(std::uint64_t offset, std::size_t bytes) const noexcept;

  /// Whether this share of a range is in the page cache, by samples. True if Linux does not say.
  [[nodiscard]] bool is_cached(std::uint64_t offset, std::size_t bytes,
                               double share) const noexcept;

private:
  void inspect(int descriptor);
  [[nodiscard]] bool gains_from_reserving(std::size_t bytes) const noexcept;
  [[nodiscard]] int reopen(int flags) const;
  [[noreturn]] void fail(int code, const char* verb) const;
  [[noreturn]] void fail(int code, const char* verb, std::uint64_t offset, std::size_t bytes,
                         std::string_view cause = {}) const;
  [[noreturn]] void fail_past_end(std::uint64_t offset, std::size_t bytes) const {
    fail(ENODATA, "read", offset, bytes, formatted("the file ends after {} bytes", size()));
  }

  const std::string path_;
  int cached_ = -1;
  int flags_ = 0;
  mode_t type_ = 0;
  FileId id_;
  bool is_duplicate_ = false;
  UnseenFailures failures_;
  std::once_flag direct_opened_;
  int direct_ = -1;  // the same file with O_DIRECT, if that can be had
};

}  // namespace gpubuf::detail
