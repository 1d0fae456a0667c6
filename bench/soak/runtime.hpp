// What differs between the GPU and the simulator. Each also has its own launch_spin.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace bench::soak {

using Word = std::uint32_t;

struct Runtime {
  bool simulated;
  std::size_t device_limit;
  std::size_t pinned_limit;
  /// Of a longer buffer, only this many words are written and checked.
  std::size_t most_words_checked;
};

/// Throws if there is no device.
[[nodiscard]] Runtime start_runtime();

/// Queues a kernel that counts the words that are not `tag`.
void launch_check(const Word* words, std::size_t count, Word tag, cudaStream_t stream);
/// The total of those counts. The device must be idle.
[[nodiscard]] std::uint64_t wrong_device_words();

}  // namespace bench::soak
