// How the examples fail.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <gpubuf/gpubuf.hpp>
#include <stdexcept>

inline void expect(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(std::string("expected that ") + what);
}

inline void check(cudaError_t code) {
  if (code != cudaSuccess) throw std::runtime_error(cudaGetErrorString(code));
}

inline bool all_equal(gpubuf::DeviceView<const int> view, int value, const gpubuf::Stream& stream) {
  return std::ranges::all_of(to_host(view, stream), [=](int element) { return element == value; });
}
