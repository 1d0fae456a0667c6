// The index of a sharded checkpoint, which says in which file each tensor is.
#pragma once

#include <filesystem>
#include <gpubuf/detail/safetensors_types.hpp>
#include <map>
#include <string>

namespace gpubuf::detail {

/// From a tensor's name to its shard's, which is relative to the index's folder and stays in it.
using WeightMap = std::map<std::string, std::string, std::less<>>;

/// By its name alone.
[[nodiscard]] bool is_index(const std::filesystem::path& path);

[[nodiscard]] WeightMap read_index(const File& file);

}  // namespace gpubuf::detail
