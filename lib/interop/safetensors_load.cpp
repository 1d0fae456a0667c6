// From a path to the chosen tensors, and from those to the device.
#include <algorithm>
#include <gpubuf/copy_batch.hpp>
#include <gpubuf/safetensors.hpp>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

#include "base/text.hpp"
#include "interop/safetensors_header.hpp"
#include "interop/safetensors_index.hpp"
#include "interop/tensor_types.hpp"
#include "order/active_stream.hpp"

namespace gpubuf {
namespace {

using namespace detail;
namespace fs = std::filesystem;

// Each takes up to two descriptors, and a process may have only a thousand.
constexpr std::size_t most_open_shards = 16;

struct Shard {
  fs::path path;
  std::optional<File> file;  // only the first few stay open once their headers are read
  std::vector<std::pair<std::string, StoredTensor>> chosen;  // in the order of their bytes
};

struct Checkpoint {
  std::vector<Shard> shards;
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

void add_shard(Checkpoint& checkpoint, const File& file, TensorMap<StoredTensor> stored,
               const std::vector<std::string>& names) {
  Shard& shard = checkpoint.shards.emplace_back();
  shard.path = file.path();
  if (checkpoint.shards.size() <= most_open_shards) shard.file = file;
  for (const std::string& name : names) shard.chosen.emplace_back(name, std::move(stored.at(name)));
  std::ranges::sort(shard.chosen, {}, [](const auto& tensor) { return tensor.second.offset; });
  checkpoint.metadata.merge(stored.metadata);
}

// The path may name another file by now.
File take_file(Shard& shard, const LoadOptions& options) {
  if (shard.file) return *std::exchange(shard.file, std::nullopt);
  File file = File::open(shard.path, {options.io_mode});
  const TensorMap<StoredTensor> now = read_header(file);
  for (const auto& [name, tensor] : shard.chosen) {
    if (const auto found = now.find(name); found != now.end() && found->second == tensor) continue;
    throw std::runtime_error(formatted("gpubuf: tensor '{}' of '{}' changed while it was loaded",
                                       excerpt(name), file.path()));
  }
  return file;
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
    add_shard(checkpoint, file, std::move(stored), names);
  }
  return checkpoint;
}

Checkpoint open_checkpoint(const fs::path& path, const LoadOptions& options) {
  if (is_index(path)) return open_shards(path, options);
  const File file = File::open(path, {options.io_mode});
  TensorMap<StoredTensor> stored = read_header(file);
  const std::vector<std::string> names = chosen_names(stored, options, path);
  Checkpoint checkpoint;
  add_shard(checkpoint, file, std::move(stored), names);
  return checkpoint;
}

// Makes one count of those that the ranges report, each for itself.
class TotalProgress {
public:
  TotalProgress(const ProgressCallback& report, std::size_t total) noexcept
      : report_(report), total_(total) {}

  [[nodiscard]] FileRange watch(const FileRange& range) {
    if (!report_) return range;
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
  const std::size_t total_;
};

}  // namespace

TensorInfos list_safetensors(const fs::path& path) {
  Checkpoint checkpoint = open_checkpoint(path, {});
  TensorInfos infos;
  infos.metadata = std::move(checkpoint.metadata);
  for (Shard& shard : checkpoint.shards) {
    for (auto& [name, tensor] : shard.chosen)
      infos.emplace(std::move(name), std::move(tensor.info));
  }
  return infos;
}

Tensors load_safetensors(const fs::path& path, const Stream& stream, const LoadOptions& options) {
  Checkpoint checkpoint = open_checkpoint(path, options);
  StreamScope(stream).stream().require_live("load_safetensors");

  Tensors tensors;
  tensors.metadata = std::move(checkpoint.metadata);
  std::size_t total = 0;
  for (const Shard& shard : checkpoint.shards) {
    for (const auto& [name, tensor] : shard.chosen) {
      const TensorInfo& info = tensor.info;
      DeviceBuffer<std::byte> data(info.size_bytes, stream, options.pool);
      tensors.emplace(name, Tensor{info.dtype, info.shape, std::move(data).share()});
      total += info.size_bytes;
    }
  }

  TotalProgress progress(options.progress, total);
  for (std::span<Shard> rest(checkpoint.shards); !rest.empty();) {
    const std::size_t count = std::min(rest.size(), most_open_shards);
    CopyBatch batch;
    for (Shard& shard : std::exchange(rest, rest.subspan(count)).first(count)) {
      const File file = take_file(shard, options);
      for (const auto& [name, tensor] : shard.chosen) {
        batch.add(progress.watch(file.range(tensor.offset, tensor.info.size_bytes)),
                  tensors.at(name).data);
      }
    }
    batch.submit(stream);
  }
  return tensors;
}

}  // namespace gpubuf
