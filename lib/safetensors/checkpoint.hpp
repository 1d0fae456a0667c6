// The tensors of a safetensors file, an index or a folder, and reading them into given memory.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "safetensors/file_slice.hpp"
#include "safetensors/format.hpp"

namespace gpubuf::detail {

/// A tensor, or with an offset and axes a FileSlice of it, and the memory that it fills.
struct TensorRead {
  std::string name;
  Operand to;
  std::size_t offset = 0;
  std::vector<SliceAxis> axes{};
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
