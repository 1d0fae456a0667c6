// Reads a file, or a pipe, straight into pinned memory.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <gpubuf/pinned_allocator.hpp>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>

struct CloseFile {
  void operator()(std::FILE* file) const noexcept { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] inline void throw_errno(const std::string& name) {
  throw std::system_error(errno, std::generic_category(), name);
}

inline gpubuf::PinnedVector<std::byte> read_file(std::FILE* file, const std::string& name) {
  struct stat status {};
  if (fstat(fileno(file), &status) != 0) throw_errno(name);
  if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode)) {
    throw std::runtime_error(name + ": not a regular file or a pipe");
  }

  // The size is only a hint: a pipe has none, and a file may grow. The spare page shows the end.
  gpubuf::PinnedVector<std::byte> bytes(static_cast<std::size_t>(status.st_size) + 4096);
  std::size_t size = 0;
  while (true) {
    size += std::fread(bytes.data() + size, 1, bytes.size() - size, file);
    if (size < bytes.size()) break;
    bytes.resize(2 * size);
  }
  if (std::ferror(file) != 0) throw_errno(name);
  bytes.resize(size);
  return bytes;
}
