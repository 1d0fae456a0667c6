#include "file/replacement.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/bytes.hpp"
#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

// Leaves room for the suffix within the longest name that file systems take.
constexpr std::size_t longest_stem = 200;

constexpr const char* access_list = "system.posix_acl_access";

// What mounts of object stores answer, and a file that is a mount point itself.
bool means_no_rename(int code) noexcept {
  return code == ENOSYS || code == ENOTSUP || code == EPERM || code == EXDEV || code == EBUSY;
}

}  // namespace

Replacement::Replacement(std::filesystem::path target) : Replacement() {
  target_ = std::move(target);
  if (target_.empty() || target_.native().find('\0') != std::string::npos) fail(EINVAL);
  struct stat old {};
  const bool exists = stat(target_.c_str(), &old) == 0;
  // A rename would put the file in the place of a device or a pipe.
  if (exists && !S_ISREG(old.st_mode)) fail(S_ISDIR(old.st_mode) ? EISDIR : ENOTSUP);
  create(exists ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  keeps_readers_ = !exists || take_on_access(old);
  if (!keeps_readers_ && faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) != 0) fail(errno);
  file_ = File::from_descriptor(descriptor_);
}

Replacement::~Replacement() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

// Not mkstemp, whose files only their owner can read.
void Replacement::create(mode_t mode) {
  static std::atomic<unsigned> serial{0};
  const std::string stem =
      target_.parent_path() / target_.filename().native().substr(0, longest_stem);
  while (descriptor_ < 0) {
    std::string name = formatted("{}.{}-{}.tmp", stem, getpid(), serial++);
    descriptor_ = open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor_ >= 0) {
      temporary_ = std::move(name);
    } else if (errno != EEXIST && errno != EINTR) {
      fail(errno);
    }
  }
}

// False unless the same people may then read both files. Each step may be refused.
bool Replacement::take_on_access(const struct stat& old) const {
  const bool has_owner = fchown(descriptor_, old.st_uid, old.st_gid) == 0;
  const bool has_group = has_owner || fchown(descriptor_, static_cast<uid_t>(-1), old.st_gid) == 0;
  std::vector<char> list(XATTR_SIZE_MAX);
  const ssize_t size = getxattr(target_.c_str(), access_list, list.data(), list.size());
  const bool group_matters = size > 0 || !(old.st_mode & S_IRGRP) != !(old.st_mode & S_IROTH);
  const bool owner_matters = size > 0 || (old.st_mode & (S_IRGRP | S_IROTH)) != (S_IRGRP | S_IROTH);
  struct stat now {};
  if (fstat(descriptor_, &now) != 0) fail(errno);
  if ((owner_matters && now.st_uid != old.st_uid) ||
      (group_matters && !has_group && now.st_gid != old.st_gid)) {
    return false;
  }
  if (size > 0) return fsetxattr(descriptor_, access_list, list.data(), std::size_t(size), 0) == 0;
  fremovexattr(descriptor_, access_list);  // that it has from its folder
  return fchmod(descriptor_, old.st_mode & ACCESSPERMS) == 0 ||
         ((now.st_mode ^ old.st_mode) & ACCESSPERMS) == 0;
}

// From start to end, which is all that some mounts allow.
void Replacement::copy_to_target() {
  const File from = File::open(temporary_);
  const int flags = O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC;
  descriptor_ = open(target_.c_str(), flags, DEFFILEMODE);
  if (descriptor_ < 0) fail(errno);
  try {
    const File to = File::from_descriptor(descriptor_);
    std::vector<std::byte> piece(4 * mib);
    for (std::uint64_t at = 0, size = from.size(); at < size; at += piece.size()) {
      piece.resize(std::min(piece.size(), size - at));
      from.read(at, piece);
      to.write(at, piece);
    }
    to.sync();
    close_descriptor();
  } catch (const std::system_error& error) {
    throw std::system_error(
        error.code(), formatted("gpubuf: cannot save to '{}'; the whole new file is kept as '{}'",
                                target_.native(), std::exchange(temporary_, {})));
  }
}

void Replacement::close_descriptor() {
  if (close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail(errno);
}

void Replacement::commit() {
  const std::filesystem::path folder = target_.parent_path() / ".";
  file_->sync();
  close_descriptor();
  file_.reset();
  if (keeps_readers_ && std::rename(temporary_.c_str(), target_.c_str()) == 0) {
    temporary_.clear();
  } else {
    if (keeps_readers_ && !means_no_rename(errno)) fail(errno);
    copy_to_target();
  }
  // Makes the new name last through a crash. If it cannot, a crash leaves the old file, whole.
  if (const int entries = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); entries >= 0) {
    fsync(entries);
    close(entries);
  }
}

void Replacement::fail(int code) const {
  throw std::system_error(code, std::generic_category(),
                          formatted("gpubuf: cannot save to '{}'", target_.native()));
}

}  // namespace gpubuf::detail
