// A file with no name, and the pattern that it and the device's copy of it must hold.
#pragma once

#include <cstddef>
#include <string>

#include "support/crew.hpp"
#include "support/cuda.hpp"

namespace bench {

enum class Store { disk, tmpfs };

/// Sizes are multiples of 64 MiB. Every failure throws.
class TestFile {
public:
  /// Empty. On disk, it is in the temporary folder, which TMPDIR sets.
  TestFile(Store store, std::size_t bytes);
  TestFile(const TestFile&) = delete;
  TestFile& operator=(const TestFile&) = delete;
  ~TestFile();

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  /// The same file with O_DIRECT.
  [[nodiscard]] int direct_descriptor();
  [[nodiscard]] std::string path() const;

  /// Leaves it both on the disk and in the page cache.
  void write_pattern();
  void expect_pattern();
  void sync() const;
  void evict() const;
  void empty() const;

  void write_pattern_to(std::byte* device);
  void expect_pattern_at(const std::byte* device);

private:
  void make_part(std::size_t offset);
  void expect_part(std::size_t offset);

  std::size_t bytes_;
  Crew crew_{8};
  PinnedMemory part_;
  int descriptor_;
  int direct_ = -1;
};

/// All of it, or an exception.
void read_at(int descriptor, std::byte* data, std::size_t bytes, std::size_t offset);
void write_at(int descriptor, const std::byte* data, std::size_t bytes, std::size_t offset);

}  // namespace bench
