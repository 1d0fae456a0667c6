// From a path to the chosen tensors, and from those to the device.
#include <algorithm>
#include <gpubuf/copy_batch.hpp>
#include <gpubuf/safetensors.hpp>
#include <set>
#include <stdexcept>

#include "base/text.hpp"
#include "interop/safetensors_header.hpp"
#include "interop/safetensors_index.hpp"
#include "interop/tensor_types.hpp"
#include "order/active_stream.hpp"

namespace gpubuf {
namespace {

using namespace detail;
namespace fs = std::filesystem;

struct Source {
  std::string name;
  TensorInfo info;
  FileRange range;
};

struct Checkpoint {
  std::vector<Source> sources;  // file by file, each in the order of its bytes
  TensorMetadata metadata;
};

template <std::copyable Value>
std::vector<std::string> chosen_names(const std::map<std::string, Value, std::less<>>& offered,
                                      const LoadOptions& options, const fs::path& path) {
  const std::set<std::string_view> named(options.names.begin(), options.names.end());
  for (const std::string_view name : named) {
    if (offered.contains(name)) continue;
    throw std::out_of_range(formatted("gpubuf: none of the {} tensors of '{}' is named '{}'",
                                      offered.size(), path.native(), excerpt(name)));
  }
  std::vector<std::string> chosen;
  for (const auto& [name, value] : offered) {
    const bool is_named = named.empty() || named.contains(name);
    if (is_named && (!options.filter || options.filter(name))) chosen.push_back(name);
  }
  return chosen;
}

void add_sources(Checkpoint& checkpoint, const File& file, TensorMap<StoredTensor> stored,
                 std::vector<std::string> names) {
  std::vector<Source>& sources = checkpoint.sources;
  const auto first = std::ssize(sources);
  for (std::string& name : names) {
    StoredTensor& tensor = stored.at(name);
    FileRange range = file.range(tensor.offset, tensor.info.size_bytes);
    sources.push_back({std::move(name), std::move(tensor.info), std::move(range)});
  }
  std::ranges::sort(sources.begin() + first, sources.end(), {},
                    [](const Source& source) { return source.range.offset(); });
  checkpoint.metadata.merge(stored.metadata);
}

// A shard that has none of the chosen tensors is not opened.
Checkpoint open_shards(const fs::path& index, const LoadOptions& options) {
  const WeightMap shard_of = read_index(File::open(index));
  std::map<std::string_view, std::vector<std::string>> names_in;
  for (const std::string& name : chosen_names(shard_of, options, index)) {
    names_in[shard_of.at(name)].push_back(name);
  }
  Checkpoint checkpoint;
  for (auto& [shard, names] : names_in) {
    const File file = File::open(index.parent_path() / shard, {options.io_mode});
    TensorMap<StoredTensor> stored = read_header(file);
    for (const std::string& name : names) {
      if (stored.contains(name)) continue;
      throw std::runtime_error(
          formatted("gpubuf: '{}' puts tensor '{}' in '{}', which does not have it", index.native(),
                    excerpt(name), file.path()));
    }
    add_sources(checkpoint, file, std::move(stored), std::move(names));
  }
  return checkpoint;
}

Checkpoint open_checkpoint(const fs::path& path, const LoadOptions& options) {
  if (is_index(path)) return open_shards(path, options);
  const File file = File::open(path, {options.io_mode});
  TensorMap<StoredTensor> stored = read_header(file);
  std::vector<std::string> names = chosen_names(stored, options, path);
  Checkpoint checkpoint;
  add_sources(checkpoint, file, std::move(stored), std::move(names));
  return checkpoint;
}

// Makes one count of those that the ranges report, each for itself.
class TotalProgress {
public:
  explicit TotalProgress(const ProgressCallback& report) noexcept : report_(report) {}

  [[nodiscard]] FileRange watch(const FileRange& range) {
    if (!report_) return range;
    total_ += range.size_bytes();
    return range.with_progress(
        [this, seen = std::size_t{0}](std::size_t done, std::size_t) mutable {
          if (done == seen) return;
          done_ += done - seen;
          seen = done;
          report_(done_, total_);
        });
  }

private:
  const ProgressCallback& report_;
  std::size_t done_ = 0;
  std::size_t total_ = 0;
};

}  // namespace

TensorInfos list_safetensors(const fs::path& path) {
  Checkpoint checkpoint = open_checkpoint(path, {});
  TensorInfos infos;
  infos.metadata = std::move(checkpoint.metadata);
  for (Source& source : checkpoint.sources)
    infos.emplace(std::move(source.name), std::move(source.info));
  return infos;
}

Tensors load_safetensors(const fs::path& path, const Stream& stream, const LoadOptions& options) {
  Checkpoint checkpoint = open_checkpoint(path, options);
  StreamScope(stream).stream().require_live("load_safetensors");

  Tensors tensors;
  tensors.metadata = std::move(checkpoint.metadata);
  TotalProgress progress(options.progress);
  CopyBatch batch;
  for (auto& [name, info, range] : checkpoint.sources) {
    SharedBuffer<std::byte> data =
        DeviceBuffer<std::byte>(info.size_bytes, stream, options.pool).share();
    batch.add(progress.watch(range), data);
    tensors.emplace(std::move(name), Tensor{info.dtype, std::move(info.shape), std::move(data)});
  }
  batch.submit(stream);
  return tensors;
}

}  // namespace gpubuf
