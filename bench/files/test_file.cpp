#include "files/test_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <concepts>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <system_error>

namespace bench {
namespace {

constexpr std::size_t part_bytes = 64 * mib;
constexpr std::size_t part_words = part_bytes / sizeof(std::uint64_t);

template <std::signed_integral Code>
Code checked(Code result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

std::uint64_t word_at(std::size_t offset, std::size_t index) {
  return (offset / sizeof(std::uint64_t) + index + 1) * 0x9e3779b97f4a7c15;
}

int make_file(Store store) {
  // A memfd is in tmpfs, and unlike /dev/shm has no size limit of its own.
  if (store == Store::tmpfs) return checked(memfd_create("gpubuf-bench", 0), "memfd_create");
  std::string path = std::filesystem::temp_directory_path() / "gpubuf-bench-XXXXXX";
  const int descriptor = checked(mkstemp(path.data()), "mkstemp");
  unlink(path.c_str());
  return descriptor;
}

}  // namespace

void read_at(int descriptor, std::byte* data, std::size_t bytes, std::size_t offset) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = checked(
        pread(descriptor, data + done, bytes - done, static_cast<off_t>(offset + done)), "pread");
    if (count == 0) throw std::runtime_error("the file is too short");
    done += static_cast<std::size_t>(count);
  }
}

void write_at(int descriptor, const std::byte* data, std::size_t bytes, std::size_t offset) {
  for (std::size_t done = 0; done < bytes;) {
    done += static_cast<std::size_t>(
        checked(pwrite(descriptor, data + done, bytes - done, static_cast<off_t>(offset + done)),
                "pwrite"));
  }
}

TestFile::TestFile(Store store, std::size_t bytes)
    : bytes_(bytes), part_(malloc_pinned(part_bytes)), descriptor_(make_file(store)) {}

TestFile::~TestFile() {
  close(descriptor_);
  if (direct_ >= 0) close(direct_);
}

int TestFile::direct_descriptor() {
  if (direct_ < 0) direct_ = checked(open(path().c_str(), O_RDWR | O_DIRECT), "open with O_DIRECT");
  return direct_;
}

std::string TestFile::path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

void TestFile::write_pattern() {
  for (std::size_t at = 0; at < bytes_; at += part_bytes) {
    make_part(at);
    write_at(descriptor_, part_.get(), part_bytes, at);
    sync();
  }
}

void TestFile::expect_pattern() {
  for (std::size_t at = 0; at < bytes_; at += part_bytes) {
    read_at(descriptor_, part_.get(), part_bytes, at);
    expect_part(at);
  }
}

void TestFile::sync() const { checked(fsync(descriptor_), "fsync"); }

void TestFile::evict() const {
  if (const int code = posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED); code != 0) {
    throw std::system_error(code, std::generic_category(), "posix_fadvise");
  }
}

void TestFile::empty() const {
  checked(ftruncate(descriptor_, 0), "ftruncate");
  sync();
}

void TestFile::write_pattern_to(std::byte* device) {
  for (std::size_t at = 0; at < bytes_; at += part_bytes) {
    make_part(at);
    copy_and_wait(device + at, part_.get(), part_bytes, cudaMemcpyHostToDevice);
  }
}

void TestFile::expect_pattern_at(const std::byte* device) {
  for (std::size_t at = 0; at < bytes_; at += part_bytes) {
    copy_and_wait(part_.get(), device + at, part_bytes, cudaMemcpyDeviceToHost);
    expect_part(at);
  }
}

void TestFile::make_part(std::size_t offset) {
  feed_watchdog();
  auto* const words = reinterpret_cast<std::uint64_t*>(part_.get());
  crew_.split(part_words, [=](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) words[i] = word_at(offset, i);
  });
}

void TestFile::expect_part(std::size_t offset) {
  feed_watchdog();
  const auto* const words = reinterpret_cast<const std::uint64_t*>(part_.get());
  crew_.split(part_words, [=](std::size_t begin, std::size_t end) {
    std::uint64_t difference = 0;
    for (std::size_t i = begin; i < end; ++i) difference |= words[i] ^ word_at(offset, i);
    if (difference != 0) throw std::runtime_error("the copy gave wrong bytes");
  });
}

}  // namespace bench
