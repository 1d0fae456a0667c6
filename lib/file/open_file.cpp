#include "file/open_file.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <optional>
#include <system_error>

#include "base/assert.hpp"
#include "base/mutex.hpp"
#include "base/process.hpp"
#include "base/system.hpp"

namespace gpubuf::detail {
namespace {

template <std::invocable Call>
auto uninterrupted(Call call) noexcept {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

off_t position(std::uint64_t offset) noexcept { return static_cast<off_t>(offset); }

std::string link_to(int descriptor) { return formatted("/proc/self/fd/{}", descriptor); }

std::string name_of(int descriptor) {
  std::array<char, PATH_MAX> target{};
  const ssize_t length = readlink(link_to(descriptor).c_str(), target.data(), target.size());
  return length > 0 ? std::string(target.data(), static_cast<std::size_t>(length))
                    : formatted("descriptor {}", descriptor);
}

/// Closing any descriptor of a file drops the process's fcntl and lockf locks on it. So the
/// duplicates of a caller's descriptor wait here for as long as the file is locked.
class ParkedDescriptors {
public:
  struct Entry {
    FileId id;
    int flags;
    std::array<int, 2> descriptors;  // cached and direct
  };

  /// False if they may be closed.
  [[nodiscard]] bool park(const Entry& entry) noexcept try {
    if (!is_locked(entry)) return false;
    const std::lock_guard lock(mutex_);
    entries_.push_back(entry);
    return true;
  } catch (const std::bad_alloc&) {
    return true;  // a leak does less harm
  }

  /// Lets one be used again, so that they do not pile up.
  [[nodiscard]] std::optional<Entry> take(FileId id, int flags) noexcept {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(
        entries_, [&](const Entry& entry) { return entry.id == id && entry.flags == flags; });
    if (found == entries_.end()) return std::nullopt;
    const Entry entry = *found;
    entries_.erase(found);
    return entry;
  }

  void close_unlocked() noexcept {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const Entry& entry) {
      if (is_locked(entry)) return false;
      for (const int descriptor : entry.descriptors) {
        if (descriptor >= 0) close(descriptor);
      }
      return true;
    });
  }

private:
  // Only this query sees the process's own locks. It gives one lock, which may hide ours.
  static bool is_locked(const Entry& entry) noexcept {
    struct flock range {};
    range.l_type = F_WRLCK;
    return fcntl(entry.descriptors[0], F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
  }

  Mutex<LockRank::table> mutex_;
  std::vector<Entry> entries_;
};

}  // namespace

std::shared_ptr<OpenFile> OpenFile::open(const std::string& path, int flags) {
  auto file = std::make_shared<OpenFile>(path);
  if (path.find('\0') != std::string::npos) file->fail(EINVAL, "open");
  if (!forked()) immortal<ParkedDescriptors>().close_unlocked();
  const auto open_with = [&](int more) {
    return uninterrupted(
        [&] { return ::open(path.c_str(), flags | more | O_CLOEXEC | O_NOCTTY, 0666); });
  };
  // A named pipe must not be waited for, but the holder of a lease on the file must.
  file->cached_ = open_with(O_NONBLOCK);
  if (file->cached_ < 0 && errno == EWOULDBLOCK) file->cached_ = open_with(0);
  if (file->cached_ < 0 || fcntl(file->cached_, F_SETFL, 0) != 0) file->fail(errno, "open");
  file->inspect(file->cached_);
  return file;
}

std::shared_ptr<OpenFile> OpenFile::duplicate(int descriptor) {
  auto file = std::make_shared<OpenFile>(name_of(descriptor));
  file->inspect(descriptor);
  file->is_duplicate_ = true;
  if (!forked()) {
    auto& parked = immortal<ParkedDescriptors>();
    parked.close_unlocked();
    if (const auto entry = parked.take(file->id_, file->flags_)) {
      file->cached_ = entry->descriptors[0];
      file->direct_ = entry->descriptors[1];
      return file;
    }
  }
  file->cached_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (file->cached_ < 0) file->fail(errno, "use");
  if ((file->flags_ & O_DIRECT) != 0) {  // a duplicate shares its flags, so they cannot be cleared
    file->direct_ = std::exchange(file->cached_, file->reopen(0));
    if (file->cached_ < 0) file->fail(errno, "reopen");
  }
  return file;
}

// On NFS and the like, only close tells that a write has failed.
OpenFile::~OpenFile() {
  if (is_duplicate_ && !forked() &&
      immortal<ParkedDescriptors>().park({id_, flags_, {cached_, direct_}})) {
    return;
  }
  for (const int descriptor : {cached_, direct_}) {
    if (descriptor < 0 || close(descriptor) == 0 || errno == EINTR) continue;
    if ((flags_ & O_ACCMODE) == O_RDONLY || forked()) continue;
    try {
      fail(errno, "finish writing and close");
    } catch (...) {
      report_lost_write(std::current_exception());
    }
  }
}

void OpenFile::inspect(int descriptor) {
  struct stat status {};
  flags_ = fcntl(descriptor, F_GETFL);
  if (flags_ < 0 || fstat(descriptor, &status) != 0) fail(errno, "use");
  type_ = status.st_mode & S_IFMT;
  id_ = {status.st_dev, status.st_ino};
  if (type_ == S_IFDIR) fail(EISDIR, "use");
  if (lseek(descriptor, 0, SEEK_CUR) >= 0) return;
  fail(errno, errno == ESPIPE ? "take ranges of the pipe, socket or terminal" : "use");
}

// By descriptor, since the path may name another file by now.
int OpenFile::reopen(int flags) const {
  const std::string link = link_to(cached_);
  flags |= O_CLOEXEC | (flags_ & (O_ACCMODE | O_SYNC | O_DSYNC));
  return uninterrupted([&] { return ::open(link.c_str(), flags); });
}

std::uint64_t OpenFile::size() const {
  if (type_ == S_IFBLK) {
    std::uint64_t bytes = 0;
    if (ioctl(cached_, BLKGETSIZE64, &bytes) != 0) fail(errno, "find the size of");
    return bytes;
  }
  struct stat status {};
  if (fstat(cached_, &status) != 0) fail(errno, "find the size of");
  return static_cast<std::uint64_t>(status.st_size);
}

void OpenFile::sync() const {
  if (uninterrupted([&] { return fsync(cached_); }) != 0) fail(errno, "sync");
}

void OpenFile::require_readable(std::uint64_t offset, std::size_t bytes) const {
  if ((flags_ & O_ACCMODE) == O_WRONLY)
    fail(EBADF, "read", offset, bytes, "it is open only for writing");
}

void OpenFile::require_writable(std::uint64_t offset, std::size_t bytes) const {
  if ((flags_ & O_ACCMODE) == O_RDONLY)
    fail(EBADF, "write", offset, bytes, "it is open only for reading");
  if ((flags_ & O_APPEND) != 0)
    fail(EINVAL, "write", offset, bytes, "it is open with O_APPEND, which ignores offsets");
}

void OpenFile::require_present(std::uint64_t offset, std::size_t bytes) const {
  if (bytes != 0 && type_ != S_IFCHR && offset + bytes > size()) fail_past_end(offset, bytes);
}

void OpenFile::read(std::uint64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t count =
        uninterrupted([&] { return pread(cached_, to.data(), to.size(), position(offset)); });
    if (count < 0) fail(errno, "read", offset, to.size());
    if (count == 0) fail_past_end(offset, to.size());
    offset += static_cast<std::size_t>(count);
    to = to.subspan(static_cast<std::size_t>(count));
  }
}

void OpenFile::write(std::uint64_t offset, std::span<const std::byte> from) const {
  while (!from.empty()) {
    const ssize_t count =
        uninterrupted([&] { return pwrite(cached_, from.data(), from.size(), position(offset)); });
    if (count <= 0) fail(count < 0 ? errno : ENOSPC, "write", offset, from.size());
    offset += static_cast<std::size_t>(count);
    from = from.subspan(static_cast<std::size_t>(count));
  }
}

bool OpenFile::allows_direct_io() {
  std::call_once(direct_opened_, [&] {
    // Opening the file again would break a lease that the caller has on it.
    const int lease = fcntl(cached_, F_GETLEASE);
    if (direct_ < 0 && type_ != S_IFCHR && lease != F_WRLCK) direct_ = reopen(O_DIRECT);
  });
  return direct_ >= 0;
}

// Whatever direct I/O leaves undone, for any reason, the page cache either does or fails at.
void OpenFile::read_direct(std::uint64_t offset, std::span<std::byte> blocks,
                           std::size_t needed) const {
  GPUBUF_ASSERT(direct_ >= 0 && offset % direct_alignment == 0 && needed <= blocks.size());
  const ssize_t count =
      uninterrupted([&] { return pread(direct_, blocks.data(), blocks.size(), position(offset)); });
  const std::size_t done = std::min(static_cast<std::size_t>(std::max<ssize_t>(count, 0)), needed);
  read(offset + done, blocks.subspan(done, needed - done));
}

void OpenFile::write_direct(std::uint64_t offset, std::span<const std::byte> from) const {
  GPUBUF_ASSERT(direct_ >= 0);
  std::size_t done = std::min(round_up(offset, direct_alignment) - offset, from.size());
  write(offset, from.first(done));
  if (const std::size_t blocks = round_down(from.size() - done, direct_alignment); blocks != 0) {
    const ssize_t count = uninterrupted(
        [&] { return pwrite(direct_, &from[done], blocks, position(offset + done)); });
    // A failure of the disk would come out of the page cache too late, or never.
    if (count < 0 && errno != EINVAL && errno != EFAULT)
      fail(errno, "write", offset + done, blocks);
    done += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  write(offset + done, from.subspan(done));
}

// On other file systems, it is slow or has side effects, such as turning compression off.
bool OpenFile::gains_from_reserving(std::size_t bytes) const noexcept {
  struct statfs system {};
  if (fstatfs(cached_, &system) != 0) return false;
  if (system.f_type != EXT4_SUPER_MAGIC && system.f_type != XFS_SUPER_MAGIC) return false;
  // If it failed half way, it would keep the blocks that it had got.
  return bytes / static_cast<std::size_t>(system.f_bsize) < system.f_bavail;
}

void OpenFile::reserve(std::uint64_t offset, std::size_t bytes) const noexcept {
  if (gains_from_reserving(bytes))
    fallocate(cached_, FALLOC_FL_KEEP_SIZE, position(offset), position(bytes));
}

std::uint64_t OpenFile::extend(std::uint64_t offset, std::size_t bytes) const noexcept {
  struct stat before {};
  if (!gains_from_reserving(bytes) || fstat(cached_, &before) != 0) return UINT64_MAX;
  fallocate(cached_, 0, position(offset), position(bytes));
  return static_cast<std::uint64_t>(before.st_size);
}

void OpenFile::give_back(std::uint64_t offset, std::size_t bytes) const noexcept {
  fallocate(cached_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, position(offset), position(bytes));
}

// The mapping is never touched, so it reads nothing, and a file that shrinks raises no signal.
bool OpenFile::is_cached(std::uint64_t offset, std::size_t bytes, double share) const noexcept {
  constexpr std::size_t samples = 32;
  const std::size_t page = system_page_bytes();
  void* const mapping =
      mmap(nullptr, bytes, PROT_READ, MAP_SHARED, cached_, position(round_down(offset, page)));
  if (mapping == MAP_FAILED) return true;
  const auto enough = static_cast<std::size_t>(share * samples);
  std::size_t found = 0;
  for (std::size_t i = 0; i < samples && found < enough; ++i) {
    const std::size_t at = round_down(bytes / (2 * samples) * (2 * i + 1), page);
    unsigned char state = 1;
    mincore(static_cast<std::byte*>(mapping) + at, 1, &state);
    found += state & 1U;
  }
  munmap(mapping, bytes);
  return found == enough;
}

void OpenFile::fail(int code, const char* verb) const {
  throw std::system_error(code, std::generic_category(),
                          formatted("gpubuf: cannot {} '{}'", verb, path_));
}

void OpenFile::fail(int code, const char* verb, std::uint64_t offset, std::size_t bytes,
                    std::string_view cause) const {
  throw std::system_error(code, std::generic_category(),
                          formatted("gpubuf: cannot {} {} bytes at offset {} of '{}'{}{}", verb,
                                    bytes, offset, path_, cause.empty() ? "" : ": ", cause));
}

}  // namespace gpubuf::detail
