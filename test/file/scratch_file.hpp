// A file for the length of one test, read and written without the library.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace gpubuf::test {

class ScratchFile {
public:
  explicit ScratchFile(std::span<const std::byte> contents = {}, std::size_t offset = 0)
      : path_(std::filesystem::temp_directory_path() / "gpubuf-XXXXXX"),
        descriptor_(mkstemp(path_.data())) {
    REQUIRE(descriptor_ >= 0);
    REQUIRE(pwrite(descriptor_, contents.data(), contents.size(), static_cast<off_t>(offset)) ==
            std::ssize(contents));
  }
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() {
    close(descriptor_);
    unlink(path_.c_str());
  }

  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }

  /// From `offset` to the end.
  [[nodiscard]] std::vector<std::byte> contents(std::size_t offset = 0) const {
    std::vector<std::byte> bytes(std::filesystem::file_size(path_) - offset);
    REQUIRE(pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)) ==
            std::ssize(bytes));
    return bytes;
  }

private:
  std::string path_;
  int descriptor_;
};

}  // namespace gpubuf::test
