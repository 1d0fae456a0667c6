// A file that takes another's place only once it is complete.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <gpubuf/file.hpp>
#include <optional>
#include <string>

#include "base/scopes.hpp"

namespace gpubuf::detail {

/// Lies beside its target under a temporary name, and is removed unless it is committed. A target
/// that is a symbolic link is replaced itself, and what it points to stays. Failures are
/// std::system_error.
class Replacement : Immovable {
public:
  explicit Replacement(std::filesystem::path target);
  ~Replacement();

  [[nodiscard]] const File& file() const noexcept { return *file_; }

  /// Waits for the disk, and then renames. Where the file system cannot, or that would change who
  /// may read the target, it copies over the target instead.
  void commit();

private:
  Replacement() = default;  // delegated to, so that the destructor runs if the rest throws

  void create(mode_t mode);
  [[nodiscard]] bool take_on_access(const struct stat& old) const;
  void copy_to_target();
  void close_descriptor();
  [[noreturn]] void fail(int code) const;

  std::filesystem::path target_;
  std::string temporary_;  // empty unless there is a file to remove
  int descriptor_ = -1;
  bool keeps_readers_ = true;
  std::optional<File> file_;
};

}  // namespace gpubuf::detail
