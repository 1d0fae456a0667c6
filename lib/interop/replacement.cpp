#include "interop/replacement.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

// Leaves room for the suffix within the longest name that file systems take.
constexpr std::size_t longest_stem = 200;

}  // namespace

Replacement::Replacement(std::filesystem::path target) : Replacement() {
  target_ = std::move(target);
  if (target_.empty() || target_.native().find('\0') != std::string::npos) fail(EINVAL);
  struct stat old {};
  const bool exists = stat(target_.c_str(), &old) == 0;
  // A rename would put the file in the place of a device or a pipe.
  if (exists && !S_ISREG(old.st_mode)) fail(S_ISDIR(old.st_mode) ? EISDIR : ENOTSUP);
  create();
  if (exists) fchmod(descriptor_, old.st_mode & ACCESSPERMS);  // some file systems have no modes
  file_ = File::from_descriptor(descriptor_);
}

Replacement::~Replacement() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

// Not mkstemp, whose files only their owner can read.
void Replacement::create() {
  static std::atomic<unsigned> serial{0};
  const std::string stem =
      target_.parent_path() / target_.filename().native().substr(0, longest_stem);
  while (descriptor_ < 0) {
    std::string name = formatted("{}.{}-{}.tmp", stem, getpid(), serial++);
    descriptor_ = open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    if (descriptor_ >= 0) {
      temporary_ = std::move(name);
    } else if (errno != EEXIST && errno != EINTR) {
      fail(errno);
    }
  }
}

void Replacement::commit() {
  const std::filesystem::path folder = target_.parent_path() / ".";
  file_->sync();
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail(errno);
  temporary_.clear();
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
