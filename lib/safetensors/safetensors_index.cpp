#include "safetensors/safetensors_index.hpp"

#include <strings.h>

#include <algorithm>
#include <climits>

#include "base/text.hpp"
#include "safetensors/json_reader.hpp"
#include "safetensors/tensor_types.hpp"

namespace gpubuf::detail {
namespace {

// By its spelling alone: in a Hugging Face cache, every file is a link to another folder.
bool stays_in_folder(std::string_view shard) {
  if (shard.empty() || shard.size() >= PATH_MAX || shard.find('\0') != std::string_view::npos)
    return false;
  const std::filesystem::path path(shard);
  return path.is_relative() &&
         std::none_of(path.begin(), path.end(), [](const auto& part) { return part == ".."; });
}

class IndexReader final : JsonReader {
public:
  explicit IndexReader(const File& file) : JsonReader(file, "safetensors index") {}

  WeightMap read() && {
    const std::uint64_t size = file().size();
    if (size > max_safetensors_header)
      refuse(formatted("it has {} bytes, and the limit is {}", size, max_safetensors_header));
    parse(0, size);
    if (!has_map_) refuse("it has no weight_map");
    return std::move(map_);
  }

private:
  void visit(Path path, const JsonValue& value) override {
    if (path[0] != "weight_map") return;
    if (path.size() == 1) {
      if (std::exchange(has_map_, true)) refuse("it has weight_map twice");
      if (value.kind != Kind::object) refuse("its weight_map is not an object");
    } else if (value.kind != Kind::string || !stays_in_folder(value.text)) {
      refuse(formatted(
          "the shard of tensor '{}' is '{}', which is no file name within the index's folder",
          excerpt(path[1]), excerpt(value.text)));
    } else if (!map_.emplace(path[1], value.text).second) {
      refuse(formatted("it has tensor '{}' twice", excerpt(path[1])));
    }
  }

  WeightMap map_;
  bool has_map_ = false;
};

}  // namespace

bool is_index(const std::filesystem::path& path) {
  return strcasecmp(path.extension().c_str(), ".json") == 0;
}

WeightMap read_index(const File& file) { return IndexReader(file).read(); }

}  // namespace gpubuf::detail
