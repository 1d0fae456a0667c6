#include <fcntl.h>

#include <gpubuf/file.hpp>
#include <limits>

#include "base/text.hpp"
#include "copy/pending_writes.hpp"
#include "file/open_file.hpp"

namespace gpubuf {

using namespace detail;

namespace {

void check_extent(const OpenFile& file, std::uint64_t offset, std::size_t bytes) {
  constexpr std::uint64_t largest = std::numeric_limits<off_t>::max();
  if (offset <= largest && bytes <= largest - offset) return;
  refuse<std::out_of_range>("{} bytes at offset {} of '{}' end past the largest offset, {}", bytes,
                            offset, file.path(), largest);
}

}  // namespace

FileRange FileRange::subrange(std::size_t offset, std::size_t bytes) const {
  refuse_if<std::out_of_range>(offset > bytes_ || bytes > bytes_ - offset,
                               "{} bytes at offset {} are outside a file range of {} bytes", bytes,
                               offset, bytes_);
  FileRange result = *this;
  result.offset_ += offset;
  result.bytes_ = bytes;
  return result;
}

FileRange FileRange::with_io_mode(IoMode mode) const {
  FileRange result = *this;
  result.mode_ = mode;
  return result;
}

FileRange FileRange::with_progress(ProgressCallback callback) const {
  FileRange result = *this;
  result.progress_ = callback ? std::make_shared<ProgressCallback>(std::move(callback)) : nullptr;
  return result;
}

File File::open(const std::filesystem::path& path, const FileOptions& options) {
  return {OpenFile::open(path.native(), O_RDONLY), options};
}

File File::create(const std::filesystem::path& path, const FileOptions& options) {
  return {OpenFile::open(path.native(), O_RDWR | O_CREAT | O_TRUNC), options};
}

File File::open_for_update(const std::filesystem::path& path, const FileOptions& options) {
  return {OpenFile::open(path.native(), O_RDWR), options};
}

File File::from_descriptor(int descriptor, const FileOptions& options) {
  return {OpenFile::duplicate(descriptor), options};
}

std::uint64_t File::size() const { return file_->size(); }

const std::string& File::path() const noexcept { return file_->path(); }

int File::descriptor() const noexcept { return file_->descriptor(); }

FileRange File::range(std::uint64_t offset, std::size_t bytes) const {
  check_extent(*file_, offset, bytes);
  return {file_, offset, bytes, options_.io_mode};
}

void File::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  check_extent(*file_, offset, bytes.size());
  file_->require_readable(offset, bytes.size());
  file_->require_present(offset, bytes.size());
  file_->read(offset, bytes);
}

void File::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  check_extent(*file_, offset, bytes.size());
  file_->require_writable(offset, bytes.size());
  file_->write(offset, bytes);
}

void File::sync() const {
  PendingWrite::await_all_into(file_->id());
  file_->sync();
  file_->failures().throw_first(UnseenFailures::Of::all_copies);
}

}  // namespace gpubuf
