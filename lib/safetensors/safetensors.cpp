#include <gpubuf/copy_batch.hpp>
#include <gpubuf/safetensors.hpp>

#include "base/text.hpp"
#include "file/replacement.hpp"
#include "order/active_stream.hpp"
#include "safetensors/checkpoint.hpp"
#include "safetensors/format.hpp"

namespace gpubuf {

using namespace detail;

namespace {

// Between two reports of progress.
constexpr std::size_t host_step_bytes = 64 * mib;

[[noreturn]] void refuse_to_save(std::string_view name, const std::string& problem) {
  refuse("'{}' cannot be saved: {}", excerpt(name), problem);
}

void require_within_limit(std::size_t header_bytes) {
  if (header_bytes <= max_safetensors_header) return;
  refuse("the header would have {} bytes or more, and the limit is {}", header_bytes,
         max_safetensors_header);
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

void detail::write_tensor_file(
    const std::filesystem::path& path, const TensorViews& tensors,
    const std::function<const Stream*(const std::string& name)>& stream_for,
    const ProgressCallback& progress) {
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

  std::size_t offset = 0;
  for (const auto* const entry : order) {
    const auto& [name, tensor] = *entry;
    const std::size_t bytes = tensor.data.size_bytes();
    if (name == metadata_key) refuse_to_save(name, "the format keeps that name for itself");
    if (const auto problem = size_problem(tensor.dtype, tensor.shape, bytes))
      refuse_to_save(name, *problem);
    add_member(
        members, quoted(name, name),
        formatted(R"({{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                  dtype_name(tensor.dtype), joined(tensor.shape, ","), offset, offset + bytes));
    offset += bytes;
  }

  const std::uint64_t length = round_up(members.size() + 2, length_bytes);
  require_within_limit(length);
  Replacement replacement(path);
  const File& file = replacement.file();
  const std::string header = formatted("{{{}}}", members).append(length - members.size() - 2, ' ');
  file.write(0, std::as_bytes(std::span(&length, 1)));
  file.write(length_bytes, std::as_bytes(std::span(header)));

  TotalProgress count(progress, offset);
  std::map<const Stream*, CopyBatch> batches;
  for (std::uint64_t end = length_bytes + length; const auto* const entry : order) {
    const DeviceView<const std::byte>& view = entry->second.data;
    const std::uint64_t start = std::exchange(end, end + view.size());
    if (const Stream* const stream = stream_for(entry->first)) {
      batches[stream].add(view, count.watch(file.range(start, view.size())));
      continue;
    }
    for (std::size_t done = 0; done < view.size(); done += host_step_bytes) {
      const std::span part(view.data() + done, std::min(host_step_bytes, view.size() - done));
      file.write(start + done, part);
      count.advance(part.size());
    }
  }
  for (const auto& [stream, batch] : batches) batch.submit(*stream);
  replacement.commit();
}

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
  refuse_if(is_index(path),
            "'{}' is the name of an index, and save_safetensors writes a single file",
            path.native());
  StreamScope(stream).stream().require_live("save_safetensors");

  write_tensor_file(path, tensors, [&](const std::string&) { return &stream; }, {});
}

}  // namespace gpubuf
