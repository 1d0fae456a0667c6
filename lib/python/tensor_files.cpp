// Safetensors files, to and from memory that PyTorch owns.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "base/text.hpp"
#include "python/bindings.hpp"
#include "python/streams.hpp"
#include "safetensors/checkpoint.hpp"
#include "safetensors/format.hpp"

namespace gpubuf::python {
namespace {

constexpr int host = -1;

/// A device or the host, and the number of the stream in whose order its memory is copied.
using Place = std::pair<int, std::uintptr_t>;
/// Address and bytes.
using Memory = std::pair<std::uintptr_t, std::size_t>;
/// Dtype, as in a file, and shape.
using Description = std::pair<std::string, TensorShape>;
/// Name, destination, offset, and each axis's count and pitch.
using Read =
    std::tuple<std::string, Memory, std::size_t, std::vector<std::pair<std::size_t, std::size_t>>>;

ProgressCallback calling(const nb::object& progress, WithoutGil& unlocked) {
  if (progress.is_none()) return {};
  return [&](std::size_t done, std::size_t total) {
    unlocked.with_gil([&] { progress(done, total); });
  };
}

void open_checkpoint(Checkpoint* self, const std::filesystem::path& path,
                     const std::string& io_mode) {
  const std::map<std::string_view, IoMode> modes{
      {"automatic", IoMode::automatic}, {"cached", IoMode::cached}, {"direct", IoMode::direct}};
  refuse_if(!modes.contains(io_mode), "io_mode is 'automatic', 'cached' or 'direct', not '{}'",
            io_mode);
  const WithoutGil unlocked;
  new (self) Checkpoint(path, {.io_mode = modes.at(io_mode)});
}

nb::dict describe(const Checkpoint& self) {
  std::multimap<std::pair<std::size_t, std::uint64_t>, std::string> names;
  for (const auto& [name, entry] : self.tensors())
    names.emplace(std::pair(entry.shard, entry.stored.offset), name);
  nb::dict all;
  for (const auto& [place, name] : names) {
    const TensorInfo& info = self.tensors().at(name).stored.info;
    all[nb::cast(name)] = Description(dtype_name(info.dtype), info.shape);
  }
  return all;
}

void read_tensors(const Checkpoint& self, const std::vector<Read>& wanted, const Place& place,
                  const nb::object& progress) {
  WithoutGil unlocked;
  const auto [device, number] = place;
  std::vector<TensorRead> reads;
  for (const auto& [name, memory, offset, axes] : wanted) {
    const Operand to{std::bit_cast<std::byte*>(memory.first),
                     memory.second,
                     {nullptr, 0, device},
                     device != host};
    reads.push_back({name, to, offset});
    for (const auto& [count, pitch] : axes) reads.back().axes.push_back({count, pitch});
  }
  const Stream stream = device == host ? Stream() : stream_numbered(number, device);
  self.read(reads, stream, calling(progress, unlocked));
  if (device != host) stream.synchronize();
}

void write_tensors(const std::filesystem::path& path,
                   const std::map<std::string, std::tuple<Description, Memory, Place>>& tensors,
                   const TensorMetadata& metadata, const nb::object& progress) {
  WithoutGil unlocked;
  TensorViews views;
  views.metadata = metadata;
  std::map<Place, Stream> streams;
  for (const auto& [name, tensor] : tensors) {
    const auto& [description, memory, place] = tensor;
    const std::optional<Dtype> type = dtype_named(description.first);
    refuse_if(!type, "there is no dtype {}", description.first);
    // A view with no stream stands for host memory.
    const Extent<const std::byte> extent{
        std::bit_cast<const std::byte*>(memory.first), memory.second, {nullptr, 0, place.first}};
    views.emplace(name, TensorView{*type, description.second, DeviceView<const std::byte>(extent)});
    if (place.first != host) streams[place] = stream_numbered(place.second, place.first);
  }
  const auto stream_for = [&](const std::string& name) {
    const auto found = streams.find(std::get<Place>(tensors.at(name)));
    return found != streams.end() ? &found->second : nullptr;
  };
  write_tensor_file(path, views, stream_for, calling(progress, unlocked));
}

}  // namespace

void bind_tensor_files(nb::module_& module) {
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def("__init__", open_checkpoint, "path"_a, "io_mode"_a = "automatic")
      .def("tensors", describe)
      .def("metadata", [](const Checkpoint& self) { return self.tensors().metadata; })
      .def("read", read_tensors, "reads"_a, "place"_a, "progress"_a.none());
  module.def("write_tensor_file", write_tensors, "path"_a, "tensors"_a, "metadata"_a,
             "progress"_a.none());
}

}  // namespace gpubuf::python
