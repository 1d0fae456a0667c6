// From tensors on the device to a file.
#include <gpubuf/copy_batch.hpp>
#include <gpubuf/safetensors.hpp>
#include <stdexcept>

#include "base/text.hpp"
#include "interop/replacement.hpp"
#include "interop/safetensors_header.hpp"
#include "interop/safetensors_index.hpp"
#include "order/active_stream.hpp"

namespace gpubuf {

using namespace detail;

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
