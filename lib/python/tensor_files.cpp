// Safetensors files, to and from memory that PyTorch owns.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <stdexcept>

#include "base/text.hpp"
#include "interop/replacement.hpp"
#include "interop/safetensors_header.hpp"
#include "interop/tensor_types.hpp"
#include "python/bindings.hpp"
#include "python/file_pieces.hpp"
#include "python/gil.hpp"

namespace gpubuf::python {
namespace {

using namespace detail;
using namespace nb::literals;

/// Address, bytes, device (-1 for the host) and stream.
using Memory = std::tuple<std::uintptr_t, std::size_t, int, std::uintptr_t>;
/// Dtype, as in a file, and shape.
using Description = std::tuple<std::string, TensorShape>;

FilePiece piece_of(const Memory& memory, std::uint64_t offset) {
  const auto& [address, bytes, device, stream] = memory;
  return {offset, {std::bit_cast<std::byte*>(address), bytes}, device, stream};
}

ProgressCallback calling(const nb::object& progress, WithoutGil& unlocked) {
  if (progress.is_none()) return {};
  return [&](std::size_t done, std::size_t total) {
    unlocked.with_gil([&] { progress(done, total); });
  };
}

/// A file whose header has been checked.
class TensorFile {
public:
  explicit TensorFile(const std::filesystem::path& path)
      : file_(File::open(path)), stored_(read_header(file_)) {}

  [[nodiscard]] std::map<std::string, Description> tensors() const {
    std::map<std::string, Description> all;
    for (const auto& [name, tensor] : stored_) {
      all.emplace(name, Description(dtype_name(tensor.info.dtype), tensor.info.shape));
    }
    return all;
  }

  void read(const std::map<std::string, Memory>& destinations, const nb::object& progress) const {
    WithoutGil unlocked;
    std::vector<FilePiece> pieces;
    for (const auto& [name, memory] : destinations) {
      const StoredTensor& tensor = stored_.at(name);
      pieces.push_back(piece_of(memory, tensor.offset));
      if (const std::size_t room = pieces.back().memory.size(); room != tensor.info.size_bytes) {
        throw std::invalid_argument(formatted("gpubuf: tensor '{}' has {} bytes, not {}",
                                              excerpt(name), tensor.info.size_bytes, room));
      }
    }
    copy_pieces(file_, std::move(pieces), Direction::read, calling(progress, unlocked));
  }

private:
  File file_;
  TensorMap<StoredTensor> stored_;
};

void write_tensor_file(const std::filesystem::path& path,
                       const std::map<std::string, std::tuple<Description, Memory>>& tensors,
                       const std::map<std::string, std::string>& metadata,
                       const nb::object& progress) {
  TensorViews views;
  views.metadata.insert(metadata.begin(), metadata.end());
  std::map<const std::byte*, FilePiece> piece_at;
  for (const auto& [name, tensor] : tensors) {
    const auto& [type_name, shape] = std::get<Description>(tensor);
    const std::optional<Dtype> type = dtype_named(type_name);
    if (!type)
      throw std::invalid_argument(formatted("gpubuf: safetensors has no dtype {}", type_name));
    const FilePiece piece = piece_of(std::get<Memory>(tensor), 0);
    // The layout only counts a view's bytes, so one can stand for host memory too.
    const Extent<const std::byte> extent{piece.memory.data(), piece.memory.size(), {}};
    views.emplace(name, TensorView{*type, shape, DeviceView<const std::byte>(extent)});
    if (!piece.memory.empty()) piece_at.emplace(piece.memory.data(), piece);
  }
  const FileLayout layout = lay_out_file(views);

  WithoutGil unlocked;
  std::vector<FilePiece> pieces;
  std::uint64_t offset = layout.start.size();
  for (const DeviceView<const std::byte>& view : layout.data) {
    if (view.empty()) continue;
    FilePiece& piece = pieces.emplace_back(piece_at.at(view.data()));
    piece.memory = {piece.memory.data(), view.size()};
    piece.offset = std::exchange(offset, offset + view.size());
  }
  Replacement replacement(path);
  replacement.file().write(0, std::as_bytes(std::span(layout.start)));
  copy_pieces(replacement.file(), std::move(pieces), Direction::write, calling(progress, unlocked));
  replacement.commit();
}

}  // namespace

void bind_tensor_files(nb::module_& module) {
  nb::class_<TensorFile>(module, "TensorFile")
      .def(nb::init<const std::filesystem::path&>(), "path"_a)
      .def("tensors", &TensorFile::tensors)
      .def("read", &TensorFile::read, "destinations"_a, "progress"_a.none());
  module.def("write_tensor_file", write_tensor_file, "path"_a, "tensors"_a, "metadata"_a,
             "progress"_a.none());
}

}  // namespace gpubuf::python
