// The start of a safetensors file: the header's length in 8 bytes, and then the header, in JSON.
#pragma once

#include <cstdint>
#include <gpubuf/detail/safetensors_types.hpp>
#include <string>
#include <vector>

namespace gpubuf::detail {

struct StoredTensor {
  TensorInfo info;
  std::uint64_t offset = 0;  // in the file

  friend bool operator==(const StoredTensor&, const StoredTensor&) = default;
};

/// The tensors that it returns fill the rest of the file exactly.
[[nodiscard]] TensorMap<StoredTensor> read_header(const File& file);

struct FileLayout {
  std::string start;
  std::vector<DeviceView<const std::byte>> data;  // what follows it, with no gaps
};

/// Throws std::invalid_argument for what read_header would refuse.
[[nodiscard]] FileLayout lay_out_file(const TensorViews& tensors);

}  // namespace gpubuf::detail
