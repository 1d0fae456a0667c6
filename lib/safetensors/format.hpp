// The safetensors format. A file starts with its header's length in 8 bytes, and then the header,
// in JSON. The index of a sharded checkpoint says in which file each tensor is.
#pragma once

#include <cstdint>
#include <filesystem>
#include <gpubuf/detail/safetensors_types.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace gpubuf::detail {

inline constexpr std::size_t length_bytes = sizeof(std::uint64_t);
inline constexpr std::string_view metadata_key = "__metadata__";

struct StoredTensor {
  TensorInfo info;
  std::uint64_t offset = 0;  // in the file

  friend bool operator==(const StoredTensor&, const StoredTensor&) = default;
};

/// The tensors that it returns fill the rest of the file exactly.
[[nodiscard]] TensorMap<StoredTensor> read_header(const File& file);

/// In quotes, and escaped. Empty unless the text is UTF-8.
[[nodiscard]] std::string json_string(std::string_view text);

/// `stream_for` gives the stream that a tensor is read on, or null if its view is of host memory.
/// Throws std::invalid_argument for what read_header would refuse.
void write_tensor_file(const std::filesystem::path& path, const TensorViews& tensors,
                       const std::function<const Stream*(const std::string& name)>& stream_for,
                       const ProgressCallback& progress);

/// From a tensor's name to its shard's, which is relative to the index's folder and stays in it.
using WeightMap = std::map<std::string, std::string, std::less<>>;

/// By its name alone.
[[nodiscard]] bool is_index(const std::filesystem::path& path);

[[nodiscard]] WeightMap read_index(const File& file);

[[nodiscard]] std::optional<Dtype> dtype_named(std::string_view name) noexcept;

/// Why such a tensor cannot be `bytes` long, or nothing if it is.
[[nodiscard]] std::optional<std::string> size_problem(Dtype dtype, const TensorShape& shape,
                                                      std::size_t bytes);

/// Text from a file, made short and printable enough for a message.
[[nodiscard]] std::string excerpt(std::string_view text);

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

}  // namespace gpubuf::detail
