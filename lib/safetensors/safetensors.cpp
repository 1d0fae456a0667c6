#include <gpubuf/copy_batch.hpp>
#include <gpubuf/safetensors.hpp>
#include <stdexcept>

#include "base/text.hpp"
#include "file/replacement.hpp"
#include "order/active_stream.hpp"
#include "safetensors/checkpoint.hpp"
#include "safetensors/safetensors_header.hpp"
#include "safetensors/safetensors_index.hpp"

namespace gpubuf {

using namespace detail;

TensorInfos list_safetensors(const std::filesystem::path& path) {
  const Checkpoint checkpoint(path, {});
  TensorInfos infos;
  infos.metadata = checkpoint.tensors().metadata;
  for (const auto& [name, entry] : checkpoint.tensors()) infos.emplace(name, entry.stored.info);
  return infos;
}

Tensors load_safetensors(const std::filesystem::path& path, const Stream& stream,
                         const LoadOptions& options) {
  const Checkpoint checkpoint(path, options);
  StreamScope(stream).stream().require_live("load_safetensors");
  Tensors tensors;
  tensors.metadata = checkpoint.tensors().metadata;
  std::vector<TensorRead> reads;
  for (const auto& [name, entry] : checkpoint.tensors()) {
    const TensorInfo& info = entry.stored.info;
    Tensor& tensor =
        tensors[name] = {info.dtype, info.shape,
                         DeviceBuffer<std::byte>(info.size_bytes, stream, options.pool).share()};
    reads.push_back({name, operand(tensor.data)});
  }
  checkpoint.read(reads, stream, options.progress);
  return tensors;
}

void save_safetensors(const std::filesystem::path& path, const TensorViews& tensors,
                      const Stream& stream) {
  if (is_index(path)) {
    throw std::invalid_argument(
        formatted("gpubuf: '{}' is the name of an index, and save_safetensors writes a single file",
                  path.native()));
  }
  const FileLayout layout = lay_out_file(tensors);
  StreamScope(stream).stream().require_live("save_safetensors");

  Replacement replacement(path);
  const File& file = replacement.file();
  file.write(0, std::as_bytes(std::span(layout.start)));
  CopyBatch batch;
  std::uint64_t offset = layout.start.size();
  for (const DeviceView<const std::byte>& data : layout.data) {
    batch.add(data, file.range(offset, data.size_bytes()));
    offset += data.size_bytes();
  }
  batch.submit(stream);
  replacement.commit();
}

}  // namespace gpubuf
