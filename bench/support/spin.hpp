// A kernel that keeps a stream busy, and leaves the rest of the device free.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>

namespace bench {

/// Ends early once `*stop`, in pinned memory, is not 0.
void launch_spin(cudaStream_t stream, std::chrono::nanoseconds time, const int* stop = nullptr);

}  // namespace bench
