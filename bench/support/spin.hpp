// Kernels that keep a stream busy, and leave the rest of the device free.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>

namespace bench {

/// Ends early once `*stop`, in pinned memory, is not 0.
void launch_spin(cudaStream_t stream, std::chrono::nanoseconds time, const int* stop = nullptr);

/// Adds up all of `words` into `*sum`, and takes `time` unless that takes longer.
void launch_sum(cudaStream_t stream, const unsigned* words, std::size_t count, unsigned* sum,
                std::chrono::nanoseconds time);

}  // namespace bench
