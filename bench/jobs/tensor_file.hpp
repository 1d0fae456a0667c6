// A stand-in for a model's weights: one file that holds thousands of tensors.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <random>
#include <span>
#include <system_error>
#include <vector>

namespace jobs {

/// Where a tensor lies in its file, in bytes.
struct TensorEntry {
  std::size_t offset;
  std::size_t bytes;
};

/// A temporary file of tensors, whose sizes are log-uniform from 256 B to `max_bytes`.
class TensorFile {
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

public:
  TensorFile(std::size_t count, std::size_t max_bytes) : file_(std::tmpfile()) {
    if (!file_) fail("tmpfile");
    std::mt19937_64 random(1);
    std::uniform_real_distribution<double> exponent(0,
                                                    std::log(static_cast<double>(max_bytes) / 256));
    std::vector<std::uint64_t> words;
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t bytes = 256 * static_cast<std::size_t>(std::exp(exponent(random)));
      words.resize(bytes / sizeof(std::uint64_t));
      std::ranges::generate(words, [word = random()]() mutable { return ++word; });
      if (std::fwrite(words.data(), 1, bytes, file_.get()) != bytes) fail("fwrite");
      index_.push_back({bytes_, bytes});
      bytes_ += bytes;
    }
    if (std::fflush(file_.get()) != 0) fail("fflush");
  }

  [[nodiscard]] std::span<const TensorEntry> index() const { return index_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// A new read-only mapping, which lasts as long as the pointer.
  [[nodiscard]] std::shared_ptr<const std::byte> map() const {
    void* const data = mmap(nullptr, bytes_, PROT_READ, MAP_PRIVATE, fileno(file_.get()), 0);
    if (data == MAP_FAILED) fail("mmap");
    return {static_cast<const std::byte*>(data),
            [data, bytes = bytes_](const std::byte*) { munmap(data, bytes); }};
  }

private:
  [[noreturn]] static void fail(const char* call) {
    throw std::system_error(errno, std::generic_category(), call);
  }

  std::unique_ptr<std::FILE, Close> file_;
  std::vector<TensorEntry> index_;
  std::size_t bytes_ = 0;
};

}  // namespace jobs
