#include "safetensors/checkpoint.hpp"

#include <algorithm>
#include <gpubuf/copy_batch.hpp>
#include <set>
#include <system_error>

#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

namespace fs = std::filesystem;

// Each takes up to two descriptors, and a process may have only a thousand.
constexpr std::size_t most_open_shards = 16;

template <std::copyable Value>
std::vector<std::string> chosen_names(const std::map<std::string, Value, std::less<>>& offered,
                                      const LoadOptions& options, const fs::path& path) {
  const std::set<std::string_view> named(options.names.begin(), options.names.end());
  for (const std::string_view name : named) {
    if (offered.contains(name)) continue;
    refuse<std::out_of_range>("none of the {} tensors of '{}' is named '{}'", offered.size(),
                              path.native(), excerpt(name));
  }
  std::vector<std::string> chosen;
  for (const auto& [name, value] : offered) {
    const bool is_named = named.empty() || named.contains(name);
    if (is_named && (!options.filter || options.filter(name))) chosen.push_back(name);
  }
  return chosen;
}

fs::path checkpoint_in(const fs::path& folder) {
  for (const std::string ending : {".safetensors.index.json", ".safetensors"}) {
    if (fs::path usual = folder / ("model" + ending); fs::exists(usual)) return usual;
  }
  for (const std::string_view ending : {".safetensors.index.json", ".safetensors"}) {
    std::set<fs::path> found;
    for (const fs::path& path : fs::directory_iterator(folder)) {
      if (path.native().ends_with(ending)) found.insert(path);
    }
    if (found.size() == 1) return *found.begin();
    if (found.empty()) continue;
    refuse<std::runtime_error>(
        "the folder '{}' has {} files that end in {}, such as '{}': name one", folder.native(),
        found.size(), ending, found.begin()->filename().native());
  }
  throw std::system_error(
      ENOENT, std::generic_category(),
      formatted("gpubuf: the folder '{}' has no safetensors file or index", folder.native()));
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& path, const LoadOptions& options)
    : io_mode_(options.io_mode) {
  std::error_code left_to_open;
  const fs::path named = fs::is_directory(path, left_to_open) ? checkpoint_in(path) : path;
  if (is_index(named)) {
    add_index(named, options);
    return;
  }
  const File file = File::open(named, {io_mode_});
  TensorMap<StoredTensor> stored = read_header(file);
  const std::vector<std::string> names = chosen_names(stored, options, named);
  add_shard(file, std::move(stored), names);
}

// A shard that has none of the chosen tensors is not opened.
void Checkpoint::add_index(const fs::path& index, const LoadOptions& options) {
  const WeightMap shard_of = read_index(File::open(index));
  std::map<std::string_view, std::vector<std::string>> names_in;
  for (const std::string& name : chosen_names(shard_of, options, index)) {
    names_in[shard_of.at(name)].push_back(name);
  }
  for (auto& [shard, names] : names_in) {
    const File file = File::open(index.parent_path() / shard, {io_mode_});
    TensorMap<StoredTensor> stored = read_header(file);
    for (const std::string& name : names) {
      if (stored.contains(name)) continue;
      refuse<std::runtime_error>("'{}' puts tensor '{}' in '{}', which does not have it",
                                 index.native(), excerpt(name), file.path());
    }
    add_shard(file, std::move(stored), names);
  }
}

void Checkpoint::add_shard(const File& file, TensorMap<StoredTensor> stored,
                           const std::vector<std::string>& names) {
  for (const std::string& name : names)
    tensors_.emplace(name, Entry{std::move(stored.at(name)), shards_.size()});
  tensors_.metadata.merge(stored.metadata);
  shards_.push_back({file.path(), std::nullopt});
  if (shards_.size() <= most_open_shards) shards_.back().file = file;
}

// The path may name another file by now.
File Checkpoint::file_for(std::size_t shard, std::span<const TensorRead* const> reads) const {
  if (const std::optional<File>& open = shards_[shard].file) return *open;
  File file = File::open(shards_[shard].path, {io_mode_});
  const TensorMap<StoredTensor> now = read_header(file);
  for (const TensorRead* const read : reads) {
    const auto found = now.find(read->name);
    if (found != now.end() && found->second == tensors_.at(read->name).stored) continue;
    refuse<std::runtime_error>("tensor '{}' of '{}' changed while it was loaded",
                               excerpt(read->name), file.path());
  }
  return file;
}

void Checkpoint::read(std::span<const TensorRead> reads, const Stream& stream,
                      const ProgressCallback& progress) const {
  std::map<std::size_t, std::vector<const TensorRead*>> reads_of;
  std::size_t total = 0;
  for (const TensorRead& read : reads) {
    if (read.to.bytes != 0) reads_of[tensors_.at(read.name).shard].push_back(&read);
    total += read.to.bytes;
  }
  TotalProgress count(progress, total);
  for (auto next = reads_of.begin(); next != reads_of.end();) {
    CopyBatch batch;
    std::vector<FileSlice> for_host;
    for (std::size_t open = 0; open < most_open_shards && next != reads_of.end(); ++open, ++next) {
      const File file = file_for(next->first, next->second);
      for (const TensorRead* const read : next->second) {
        const StoredTensor& stored = tensors_.at(read->name).stored;
        const Operand& to = read->to;
        FileSlice slice(file.range(stored.offset, stored.info.size_bytes), read->offset, read->axes,
                        to);
        if (!to.on_device) {
          for_host.push_back(std::move(slice));
        } else if (slice.has_gaps()) {
          slice.upload(stream);
          count.advance(to.bytes);
        } else {
          batch.add(count.watch(slice.range()),
                    DeviceView<std::byte>(Extent<std::byte>{to.data, to.bytes, to.ticket}));
        }
      }
    }
    if (!batch.empty()) batch.submit(stream);
    read_on_host(for_host, [&](std::size_t bytes) { count.advance(bytes); });
  }
}

}  // namespace gpubuf::detail
