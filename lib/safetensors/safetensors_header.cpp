#include "safetensors/safetensors_header.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <tuple>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "safetensors/json_reader.hpp"
#include "safetensors/tensor_types.hpp"

namespace gpubuf::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "as the format is");

constexpr std::size_t length_bytes = sizeof(std::uint64_t);
constexpr std::string_view metadata_key = "__metadata__";

class HeaderReader final : JsonReader {
public:
  explicit HeaderReader(const File& file) : JsonReader(file, "safetensors file") {}

  TensorMap<StoredTensor> read() && {
    const std::uint64_t size = file().size();
    const std::size_t length = read_length(size);
    data_start_ = length_bytes + length;
    data_bytes_ = size - data_start_;
    parse(length_bytes, length);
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

  [[nodiscard]] std::size_t read_length(std::uint64_t size) const {
    if (size < length_bytes)
      refuse(
          formatted("it has {} bytes, and the header's length alone takes {}", size, length_bytes));
    std::uint64_t length = 0;
    file().read(0, std::as_writable_bytes(std::span(&length, 1)));
    if (std::memcmp(&length, "version ", length_bytes) == 0)
      refuse("it is a Git LFS pointer, which `git lfs pull` replaces with the file itself");
    if (length > max_safetensors_header) {
      refuse(formatted("its first bytes give a header of {} bytes, and the limit is {}", length,
                       max_safetensors_header));
    }
    if (length > size - length_bytes) {
      refuse(formatted("it is cut short, after {} of its header's {} bytes", size - length_bytes,
                       length));
    }
    return length;
  }

  void visit(Path path, const JsonValue& value) override {
    if (path[0] == metadata_key) return visit_metadata(path, value);
    if (path.size() == 1) {
      finish_tensor();
      draft_ = {path[0]};
      if (value.kind != Kind::object) refuse_tensor("it is not an object");
    } else if (path[1] == "dtype") {
      if (draft_->dtype) refuse_tensor("it has dtype twice");
      draft_->dtype = dtype_named(value.text);
      if (!draft_->dtype)
        refuse_tensor(formatted("its dtype '{}' is unknown", excerpt(value.text)));
    } else if (path[1] == "shape") {
      visit_counts(draft_->shape, max_tensor_dimensions, path, value);
    } else if (path[1] == "data_offsets") {
      visit_counts(draft_->offsets, 2, path, value);
    }
  }

  void visit_metadata(Path path, const JsonValue& value) {
    if (path.size() == 1) {
      if (std::exchange(has_metadata_, true)) refuse("it has __metadata__ twice");
      if (value.kind != Kind::object && value.kind != Kind::null)
        refuse("its __metadata__ is not an object");
    } else if (value.kind != Kind::string) {
      refuse(formatted("its metadata '{}' is not a string", excerpt(path[1])));
    } else if (!tensors_.metadata.emplace(path[1], value.text).second) {
      refuse(formatted("it has the metadata '{}' twice", excerpt(path[1])));
    }
  }

  void visit_counts(std::optional<std::vector<std::size_t>>& counts, std::size_t most, Path path,
                    const JsonValue& value) const {
    const bool is_list = path.size() == 2;
    if (value.kind != (is_list ? Kind::array : Kind::count)) {
      refuse_tensor(formatted("its {} is not a list of integers from 0 up", path[1]));
    }
    if (is_list) {
      if (counts) refuse_tensor(formatted("it has {} twice", path[1]));
      counts.emplace();
    } else {
      if (counts->size() == most)
        refuse_tensor(formatted("its {} has more than {} numbers", path[1], most));
      counts->push_back(value.count);
    }
  }

  void finish_tensor() {
    if (!draft_) return;
    auto& [name, dtype, shape, offsets] = *draft_;
    if (!dtype) refuse_tensor("it has no dtype");
    if (!shape) refuse_tensor("it has no shape");
    if (!offsets || offsets->size() != 2) refuse_tensor("it has no pair of data_offsets");
    const std::size_t begin = offsets->front();
    const std::size_t end = offsets->back();
    if (begin > end) refuse_tensor(formatted("it begins at {} but ends at {}", begin, end));
    if (end > data_bytes_) {
      refuse_tensor(formatted("it ends at {}, but the file is cut short after {} bytes of data",
                              end, data_bytes_));
    }
    if (const auto problem = size_problem(*dtype, *shape, end - begin)) refuse_tensor(*problem);
    StoredTensor stored{{*dtype, std::move(*shape), end - begin}, data_start_ + begin};
    if (!tensors_.emplace(name, std::move(stored)).second) refuse_tensor("it is there twice");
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
      if (next > reached)
        refuse(formatted("no tensor has bytes {} to {} of its data", reached, next));
    };
    for (const auto& [begin, bytes, name] : order) {
      if (begin < reached) {
        refuse(formatted("tensor '{}' begins at {}, and so overlaps '{}', which ends at {}",
                         excerpt(name), begin, excerpt(last), reached));
      }
      require_no_gap(begin);
      reached = begin + bytes;
      last = name;
    }
    require_no_gap(data_bytes_);
  }

  [[noreturn]] void refuse_tensor(const std::string& problem) const {
    refuse(formatted("tensor '{}': {}", excerpt(draft_->name), problem));
  }

  std::uint64_t data_start_ = 0;
  std::uint64_t data_bytes_ = 0;
  TensorMap<StoredTensor> tensors_;
  std::optional<Draft> draft_;
  bool has_metadata_ = false;
};

[[noreturn]] void refuse_to_save(std::string_view name, const std::string& problem) {
  throw std::invalid_argument(
      formatted("gpubuf: '{}' cannot be saved: {}", excerpt(name), problem));
}

void require_within_limit(std::size_t header_bytes) {
  if (header_bytes <= max_safetensors_header) return;
  throw std::invalid_argument(
      formatted("gpubuf: the header would have {} bytes or more, and the limit is {}", header_bytes,
                max_safetensors_header));
}

std::string quoted(std::string_view text, std::string_view owner) {
  require_within_limit(text.size());
  std::string result = json_string(text);
  if (result.empty()) refuse_to_save(owner, "its text is not UTF-8");
  return result;
}

void add_member(std::string& members, const std::string& key, const std::string& value) {
  members += formatted("{}{}:{}", members.empty() ? "" : ",", key, value);
  require_within_limit(members.size());
}

}  // namespace

TensorMap<StoredTensor> read_header(const File& file) { return HeaderReader(file).read(); }

FileLayout lay_out_file(const TensorViews& tensors) {
  std::string metadata;
  for (const auto& [key, text] : tensors.metadata) {
    add_member(metadata, quoted(key, key), quoted(text, key));
  }
  std::string members;
  if (!metadata.empty())
    add_member(members, json_string(metadata_key), formatted("{{{}}}", metadata));

  // Wide types first, so that each tensor is aligned for readers that map the file.
  std::vector<const TensorViews::value_type*> order;
  for (const auto& entry : tensors) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return dtype_bits(entry->second.dtype); });

  FileLayout layout;
  std::size_t offset = 0;
  for (const auto* const entry : order) {
    const auto& [name, tensor] = *entry;
    const std::size_t bytes = tensor.data.size_bytes();
    if (name == metadata_key) refuse_to_save(name, "the format keeps that name for itself");
    if (const auto problem = size_problem(tensor.dtype, tensor.shape, bytes))
      refuse_to_save(name, *problem);
    add_member(
        members, quoted(name, name),
        formatted(R"({{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", dtype_name(tensor.dtype),
                  shape_text(tensor.shape), offset, offset + bytes));
    layout.data.push_back(tensor.data);
    offset += bytes;
  }

  const std::uint64_t length = round_up(members.size() + 2, length_bytes);
  require_within_limit(length);
  layout.start.resize(length_bytes);
  std::memcpy(layout.start.data(), &length, length_bytes);
  layout.start += formatted("{{{}}}", members);
  layout.start.resize(length_bytes + length, ' ');
  return layout;
}

}  // namespace gpubuf::detail
