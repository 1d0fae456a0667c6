// Loading a memory-mapped file of tensors, each into a buffer of its own.
#pragma once

#include <cstddef>
#include <gpubuf/gpubuf.hpp>
#include <span>
#include <vector>

#include "jobs/tensor_file.hpp"

namespace jobs {

using Tensor = gpubuf::DeviceBuffer<std::byte>;

/// The tensors are ready in the order of `stream`. The file may be unmapped as soon as this
/// returns.
inline std::vector<Tensor> load_tensors(std::span<const std::byte> file,
                                        std::span<const TensorEntry> index,
                                        const gpubuf::Stream& stream) {
  std::vector<Tensor> tensors;
  gpubuf::CopyBatch batch;
  for (const TensorEntry& entry : index) {
    batch.add(file.subspan(entry.offset, entry.bytes), tensors.emplace_back(entry.bytes, stream));
  }
  batch.submit(stream);
  return tensors;
}

}  // namespace jobs
