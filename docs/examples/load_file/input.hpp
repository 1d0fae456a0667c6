// Opens the example's input. What has no offsets, such as a pipe, is first put in a temporary file.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <gpubuf/file.hpp>
#include <memory>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

struct CloseStream {
  void operator()(std::FILE* stream) const noexcept { std::fclose(stream); }
};
using OwnedStream = std::unique_ptr<std::FILE, CloseStream>;

[[noreturn]] inline void throw_errno(const std::string& name) {
  throw std::system_error(errno, std::generic_category(), name);
}

inline gpubuf::File temporary_file() {
  const OwnedStream stream(std::tmpfile());
  if (!stream) throw_errno("making a temporary file");
  return gpubuf::File::from_descriptor(fileno(stream.get()));
}

inline gpubuf::File make_sample() {
  std::vector<std::uint64_t> words(4 << 20);
  std::mt19937_64 random;
  for (std::uint64_t& word : words) word = random();
  const gpubuf::File file = temporary_file();
  file.write(0, std::as_bytes(std::span(words)));
  return file;
}

inline gpubuf::File spool(std::FILE* stream, const std::string& name) {
  const gpubuf::File file = temporary_file();
  std::vector<std::byte> bytes(1 << 20);
  for (std::uint64_t offset = 0; std::feof(stream) == 0;) {
    const std::size_t count = std::fread(bytes.data(), 1, bytes.size(), stream);
    if (std::ferror(stream) != 0) throw_errno(name);
    file.write(offset, std::span(bytes).first(count));
    offset += count;
  }
  return file;
}

/// "-" is standard input.
inline gpubuf::File open_input(const std::string& path) {
  const bool is_standard = path == "-";
  const std::string name = is_standard ? "standard input" : path;
  const OwnedStream opened(is_standard ? nullptr : std::fopen(path.c_str(), "rb"));
  std::FILE* const stream = is_standard ? stdin : opened.get();
  struct stat status {};
  if (stream == nullptr || fstat(fileno(stream), &status) != 0) throw_errno(name);
  if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode)) {
    throw std::runtime_error(name + ": not a regular file or a pipe");
  }
  // The files of /proc and /sys take no blocks, and their sizes mean nothing.
  const bool has_offsets = !is_standard && S_ISREG(status.st_mode) && status.st_blocks != 0;
  return has_offsets ? gpubuf::File::open(path) : spool(stream, name);
}
