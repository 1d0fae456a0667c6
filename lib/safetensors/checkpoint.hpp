// The tensors of a safetensors file, an index or a folder, and reading them into given memory.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "safetensors/file_slice.hpp"
#include "safetensors/safetensors_header.hpp"

namespace gpubuf::detail {

/// A tensor, or with an offset and axes a FileSlice of it, and the memory that it fills.
struct TensorRead {
  std::string name;
  Operand to;
  std::size_t offset = 0;
  std::vector<SliceAxis> axes{};
};

/// Makes one count of those that many ranges report, each for itself.
class TotalProgress {
public:
  TotalProgress(const ProgressCallback& report, std::size_t total) noexcept
      : report_(report), total_(total) {}

  void advance(std::size_t bytes) {
    if (report_ && bytes != 0) report_(done_ += bytes, total_);
  }
  [[nodiscard]] FileRange watch(const FileRange& range) {
    if (!report_) return range;
    return range.with_progress(
        [this, seen = std::size_t{0}](std::size_t done, std::size_t) mutable {
          advance(done - std::exchange(seen, done));
        });
  }

private:
  const ProgressCallback& report_;
  std::size_t done_ = 0;
  const std::size_t total_;
};

/// Safe to read from any thread.
class Checkpoint {
public:
  struct Entry {
    StoredTensor stored;
    std::size_t shard = 0;
  };

  /// Checks the headers of the tensors that `options` chooses. Makes no CUDA call.
  Checkpoint(const std::filesystem::path& path, const LoadOptions& options);

  [[nodiscard]] const TensorMap<Entry>& tensors() const noexcept { return tensors_; }

  /// Host memory is filled on return, and device memory in the order of `stream`.
  void read(std::span<const TensorRead> reads, const Stream& stream,
            const ProgressCallback& progress) const;

private:
  struct Shard {
    std::filesystem::path path;
    std::optional<File> file;  // only the first few stay open once their headers are read
  };

  void add_index(const std::filesystem::path& index, const LoadOptions& options);
  void add_shard(const File& file, TensorMap<StoredTensor> stored,
                 const std::vector<std::string>& names);
  [[nodiscard]] File file_for(std::size_t shard, std::span<const TensorRead* const> reads) const;

  IoMode io_mode_;
  std::vector<Shard> shards_;
  TensorMap<Entry> tensors_;
};

}  // namespace gpubuf::detail
