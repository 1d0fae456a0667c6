// What queued copies have yet to write on the host. A blocking copy reads its source during the
// call, and must first wait for its stream if one of these may be ahead of it.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "base/scopes.hpp"

namespace gpubuf::detail {

class QueuedCopy;

/// Tells whether two open files are the same. All zero for none.
struct FileId {
  dev_t device = 0;
  ino_t inode = 0;

  friend bool operator==(const FileId&, const FileId&) = default;
};

/// A range of a file, or of memory if `file` is empty.
struct WriteTarget {
  FileId file;
  std::uint64_t start;
  std::uint64_t end;
  std::string path;
};

/// Lists one copy for as long as it lives. Exit waits for those that go to files.
class PendingWrite : Immovable {
public:
  PendingWrite(WriteTarget target, std::shared_ptr<QueuedCopy> copy);
  ~PendingWrite();

  [[nodiscard]] static bool any_into(const std::byte* data, std::size_t bytes) noexcept {
    return count.load(std::memory_order_relaxed) != 0 && search(data, bytes);
  }

  // These two count the writes through every handle of the file.

  /// Where the furthest of them ends; 0 if there is none.
  [[nodiscard]] static std::uint64_t end_in(FileId file);
  static void await_all_into(FileId file);

  struct Entry {
    WriteTarget target;
    std::shared_ptr<QueuedCopy> copy;
  };

private:
  [[nodiscard]] static bool search(const std::byte* data, std::size_t bytes) noexcept;

  static inline constinit std::atomic<std::size_t> count{0};

  std::list<Entry>::iterator entry_;
};

}  // namespace gpubuf::detail
