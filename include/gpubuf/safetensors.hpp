// Loading and saving safetensors files.
//
// A path that ends in .json is an index, which spreads its tensors over the files beside it. A
// folder stands for the index or the file in it. An I/O error is a std::system_error, and a file
// that breaks the format a std::runtime_error.
#pragma once

#include <filesystem>
#include <gpubuf/detail/safetensors_types.hpp>

#pragma GCC visibility push(default)

namespace gpubuf {

/// Reads and checks only the headers, and needs no GPU.
[[nodiscard]] TensorInfos list_safetensors(const std::filesystem::path& path);

/// Each tensor gets a buffer of its own on `stream`, and is ready in that stream's order. Blocks
/// until the files have been read. Every header is checked before any buffer is made.
[[nodiscard]] Tensors load_safetensors(const std::filesystem::path& path, const Stream& stream,
                                       const LoadOptions& options = {});

/// Reads the tensors in the order of `stream`, and blocks until one file of them is on the disk. If
/// it throws, what was at `path` is as it was, or else the error names where the new file is kept.
void save_safetensors(const std::filesystem::path& path, const TensorViews& tensors,
                      const Stream& stream);

inline void save_safetensors(const std::filesystem::path& path, const Tensors& tensors,
                             const Stream& stream) {
  TensorViews views;
  views.metadata = tensors.metadata;
  for (const auto& [name, tensor] : tensors) {
    views.emplace_hint(views.end(), name, TensorView{tensor.dtype, tensor.shape, tensor.data});
  }
  save_safetensors(path, views, stream);
}

}  // namespace gpubuf

#pragma GCC visibility pop
