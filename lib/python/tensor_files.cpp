// Safetensors files, to and from memory that PyTorch owns.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <gpubuf/copy_batch.hpp>
#include <stdexcept>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "file/replacement.hpp"
#include "python/bindings.hpp"
#include "python/gil.hpp"
#include "python/streams.hpp"
#include "safetensors/checkpoint.hpp"
#include "safetensors/tensor_types.hpp"

namespace gpubuf::python {
namespace {

using namespace detail;
using namespace nb::literals;

constexpr int host = -1;
// Between two reports of progress.
constexpr std::size_t host_step_bytes = 64 * mib;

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
  if (!modes.contains(io_mode)) {
    throw std::invalid_argument(
        formatted("gpubuf: io_mode is 'automatic', 'cached' or 'direct', not '{}'", io_mode));
  }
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
  std::map<const std::byte*, Place> place_of;
  std::size_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    const auto& [description, memory, place] = tensor;
    const std::optional<Dtype> type = dtype_named(description.first);
    if (!type)
      throw std::invalid_argument(formatted("gpubuf: there is no dtype {}", description.first));
    // The layout only counts a view's bytes, so one can stand for host memory too.
    const Extent<const std::byte> extent{
        std::bit_cast<const std::byte*>(memory.first), memory.second, {nullptr, 0, place.first}};
    views.emplace(name, TensorView{*type, description.second, DeviceView<const std::byte>(extent)});
    if (memory.second != 0) place_of.emplace(std::bit_cast<const std::byte*>(memory.first), place);
    total += memory.second;
  }
  const FileLayout layout = lay_out_file(views);

  Replacement replacement(path);
  const File& file = replacement.file();
  file.write(0, std::as_bytes(std::span(layout.start)));
  const ProgressCallback report = calling(progress, unlocked);
  TotalProgress count(report, total);
  std::map<Place, CopyBatch> batches;
  for (std::uint64_t end = layout.start.size(); const auto& view : layout.data) {
    const std::uint64_t offset = std::exchange(end, end + view.size());
    if (view.empty()) continue;
    if (const Place& place = place_of.at(view.data()); place.first != host) {
      batches[place].add(view, count.watch(file.range(offset, view.size())));
      continue;
    }
    for (std::size_t done = 0; done < view.size(); done += host_step_bytes) {
      const std::span part(view.data() + done, std::min(host_step_bytes, view.size() - done));
      file.write(offset + done, part);
      count.advance(part.size());
    }
  }
  for (const auto& [place, batch] : batches)
    batch.submit(stream_numbered(place.second, place.first));
  replacement.commit();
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
