// Reading headers and indexes. No document is built, so a bad one is refused early.
#include <strings.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>

#include "base/text.hpp"
#include "safetensors/format.hpp"

#ifndef GPUBUF_WITHOUT_JSON
#include <nlohmann/json.hpp>
#endif

namespace gpubuf::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "as the format is");

enum class JsonKind {
  object,
  array,
  string,
  count,
  null,
  other
};  // a count is an integer from 0 up

/// A value, or the start of one that holds others.
struct JsonValue {
  JsonKind kind;
  std::string_view text{};
  std::uint64_t count = 0;
};

/// The keys that lead to a value. An array's elements have an empty one.
using KeyPath = std::span<const std::string>;

class JsonFile {
public:
  /// `format` completes "... is not a valid".
  JsonFile(const File& file, const char* format) : file_(file), format_(format) {}

  template <Printable... Arguments>
  [[noreturn]] void reject(fmt::format_string<const Arguments&...> problem,
                           const Arguments&... arguments) const {
    refuse<std::runtime_error>("'{}' is not a valid {}: {}", file_.path(), format_,
                               formatted(problem, arguments...));
  }

  /// Visits every value inside an object, containers before their contents.
  void parse(std::uint64_t offset, std::size_t bytes,
             std::function<void(KeyPath, const JsonValue&)> visit) {
    std::string text(bytes, '\0');
    file_.read(offset, std::as_writable_bytes(std::span(text)));
    // The parser would take it for the end of the text.
    if (const std::size_t zero = text.find('\0'); zero != std::string::npos)
      reject("it is not JSON in UTF-8: byte {} is zero", offset + zero);
    visit_ = std::move(visit);
#ifdef GPUBUF_WITHOUT_JSON
    static_cast<void>(json_string({}));
#else
    nlohmann::json::sax_parse(text, this);
#endif
  }

  // What sax_parse calls.
  bool null() { return tell({JsonKind::null}); }
  bool boolean(bool) { return tell({JsonKind::other}); }
  bool number_integer(std::int64_t) { return tell({JsonKind::other}); }
  bool number_unsigned(std::uint64_t count) { return tell({JsonKind::count, {}, count}); }
  bool number_float(double, const std::string&) { return tell({JsonKind::other}); }
  bool string(std::string& text) { return tell({JsonKind::string, text}); }
  bool binary(const auto&) { return tell({JsonKind::other}); }
  bool start_object(std::size_t) { return enter(JsonKind::object); }
  bool start_array(std::size_t) { return enter(JsonKind::array); }
  bool key(std::string& name) { return path_.back() = name, true; }
  bool end_object() { return path_.pop_back(), true; }
  bool end_array() { return end_object(); }
  bool parse_error(std::size_t, const std::string&, const std::exception& error) {
    reject("{}", excerpt(error.what()));
  }

private:
  static constexpr std::size_t deepest_nesting = 64;

  bool tell(const JsonValue& value) {
    if (!path_.empty()) {
      visit_(path_, value);
    } else if (value.kind != JsonKind::object) {
      reject("its JSON is not an object");
    }
    return true;
  }

  bool enter(JsonKind kind) {
    tell({kind});
    if (path_.size() == deepest_nesting)
      reject("its JSON is nested more than {} deep", deepest_nesting);
    path_.emplace_back();
    return true;
  }

  const File& file_;
  const char* format_;
  std::function<void(KeyPath, const JsonValue&)> visit_;
  std::vector<std::string> path_;
};

class HeaderReader final : public JsonFile {
public:
  explicit HeaderReader(const File& file) : JsonFile(file, "safetensors file") {}

  TensorMap<StoredTensor> read(const File& file) && {
    const std::uint64_t size = file.size();
    const std::size_t length = read_length(file, size);
    data_start_ = length_bytes + length;
    data_bytes_ = size - data_start_;
    parse(length_bytes, length,
          [this](KeyPath path, const JsonValue& value) { visit(path, value); });
    finish_tensor();
    check_coverage();
    return std::move(tensors_);
  }

private:
  // The tensor whose fields are being read.
  struct Draft {
    std::string name;
    std::optional<Dtype> dtype{};
    std::optional<TensorShape> shape{};
    std::optional<std::vector<std::size_t>> offsets{};
  };

  [[nodiscard]] std::size_t read_length(const File& file, std::uint64_t size) const {
    if (size < length_bytes)
      reject("it has {} bytes, and the header's length alone takes {}", size, length_bytes);
    std::uint64_t length = 0;
    file.read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (std::memcmp(&length, "version ", length_bytes) == 0)
      reject("it is a Git LFS pointer, which `git lfs pull` replaces with the file itself");
    if (length > max_safetensors_header) {
      reject("its first bytes give a header of {} bytes, and the limit is {}", length,
             max_safetensors_header);
    }
    if (length > size - length_bytes) {
      reject("it is cut short, after {} of its header's {} bytes", size - length_bytes, length);
    }
    return length;
  }

  void visit(KeyPath path, const JsonValue& value) {
    if (path[0] == metadata_key) return visit_metadata(path, value);
    if (path.size() == 1) {
      finish_tensor();
      draft_ = {path[0]};
      if (value.kind != JsonKind::object) reject_tensor("it is not an object");
    } else if (path[1] == "dtype") {
      if (draft_->dtype) reject_tensor("it has dtype twice");
      draft_->dtype = dtype_named(value.text);
      if (!draft_->dtype) reject_tensor("its dtype '{}' is unknown", excerpt(value.text));
    } else if (path[1] == "shape") {
      visit_counts(draft_->shape, max_tensor_dimensions, path, value);
    } else if (path[1] == "data_offsets") {
      visit_counts(draft_->offsets, 2, path, value);
    }
  }

  void visit_metadata(KeyPath path, const JsonValue& value) {
    if (path.size() == 1) {
      if (std::exchange(has_metadata_, true)) reject("it has __metadata__ twice");
      if (value.kind != JsonKind::object && value.kind != JsonKind::null)
        reject("its __metadata__ is not an object");
    } else if (value.kind != JsonKind::string) {
      reject("its metadata '{}' is not a string", excerpt(path[1]));
    } else if (!tensors_.metadata.emplace(path[1], value.text).second) {
      reject("it has the metadata '{}' twice", excerpt(path[1]));
    }
  }

  void visit_counts(std::optional<std::vector<std::size_t>>& counts, std::size_t most, KeyPath path,
                    const JsonValue& value) const {
    const bool is_list = path.size() == 2;
    if (value.kind != (is_list ? JsonKind::array : JsonKind::count)) {
      reject_tensor("its {} is not a list of integers from 0 up", path[1]);
    }
    if (is_list) {
      if (counts) reject_tensor("it has {} twice", path[1]);
      counts.emplace();
    } else {
      if (counts->size() == most) reject_tensor("its {} has more than {} numbers", path[1], most);
      counts->push_back(value.count);
    }
  }

  void finish_tensor() {
    if (!draft_) return;
    auto& [name, dtype, shape, offsets] = *draft_;
    if (!dtype) reject_tensor("it has no dtype");
    if (!shape) reject_tensor("it has no shape");
    if (!offsets || offsets->size() != 2) reject_tensor("it has no pair of data_offsets");
    const std::size_t begin = offsets->front();
    const std::size_t end = offsets->back();
    if (begin > end) reject_tensor("it begins at {} but ends at {}", begin, end);
    if (end > data_bytes_) {
      reject_tensor("it ends at {}, but the file is cut short after {} bytes of data", end,
                    data_bytes_);
    }
    if (const auto problem = size_problem(*dtype, *shape, end - begin))
      reject_tensor("{}", *problem);
    StoredTensor stored{{*dtype, std::move(*shape), end - begin}, data_start_ + begin};
    if (!tensors_.emplace(name, std::move(stored)).second) reject_tensor("it is there twice");
    draft_.reset();
  }

  void check_coverage() const {
    std::vector<std::tuple<std::uint64_t, std::size_t, std::string_view>> order;
    order.reserve(tensors_.size());
    for (const auto& [name, tensor] : tensors_) {
      order.emplace_back(tensor.offset - data_start_, tensor.info.size_bytes, name);
    }
    std::ranges::sort(order);
    std::uint64_t reached = 0;
    std::string_view last;
    const auto require_no_gap = [&](std::uint64_t next) {
      if (next > reached) reject("no tensor has bytes {} to {} of its data", reached, next);
    };
    for (const auto& [begin, bytes, name] : order) {
      if (begin < reached) {
        reject("tensor '{}' begins at {}, and so overlaps '{}', which ends at {}", excerpt(name),
               begin, excerpt(last), reached);
      }
      require_no_gap(begin);
      reached = begin + bytes;
      last = name;
    }
    require_no_gap(data_bytes_);
  }

  template <Printable... Arguments>
  [[noreturn]] void reject_tensor(fmt::format_string<const Arguments&...> problem,
                                  const Arguments&... arguments) const {
    reject("tensor '{}': {}", excerpt(draft_->name), formatted(problem, arguments...));
  }

  std::uint64_t data_start_ = 0;
  std::uint64_t data_bytes_ = 0;
  TensorMap<StoredTensor> tensors_;
  std::optional<Draft> draft_;
  bool has_metadata_ = false;
};

// By its spelling alone: in a Hugging Face cache, every file is a link to another folder.
bool stays_in_folder(std::string_view shard) {
  if (shard.empty() || shard.size() >= PATH_MAX || shard.find('\0') != std::string_view::npos)
    return false;
  const std::filesystem::path path(shard);
  return path.is_relative() &&
         std::none_of(path.begin(), path.end(), [](const auto& part) { return part == ".."; });
}

}  // namespace

TensorMap<StoredTensor> read_header(const File& file) { return HeaderReader(file).read(file); }

bool is_index(const std::filesystem::path& path) {
  return strcasecmp(path.extension().c_str(), ".json") == 0;
}

WeightMap read_index(const File& file) {
  JsonFile json(file, "safetensors index");
  const std::uint64_t size = file.size();
  if (size > max_safetensors_header)
    json.reject("it has {} bytes, and the limit is {}", size, max_safetensors_header);
  WeightMap map;
  bool has_map = false;
  json.parse(0, size, [&](KeyPath path, const JsonValue& value) {
    if (path[0] != "weight_map") return;
    if (path.size() == 1) {
      if (std::exchange(has_map, true)) json.reject("it has weight_map twice");
      if (value.kind != JsonKind::object) json.reject("its weight_map is not an object");
    } else if (value.kind != JsonKind::string || !stays_in_folder(value.text)) {
      json.reject(
          "the shard of tensor '{}' is '{}', which is no file name within the index's folder",
          excerpt(path[1]), excerpt(value.text));
    } else if (!map.emplace(path[1], value.text).second) {
      json.reject("it has tensor '{}' twice", excerpt(path[1]));
    }
  });
  if (!has_map) json.reject("it has no weight_map");
  return map;
}

#ifdef GPUBUF_WITHOUT_JSON
std::string json_string(std::string_view) {
  refuse<std::runtime_error>(
      "safetensors was left out of this build, which found no nlohmann/json");
}
#else
std::string json_string(std::string_view text) try {
  return nlohmann::json(text).dump();
} catch (const nlohmann::json::type_error&) {
  return {};
}
#endif

}  // namespace gpubuf::detail
