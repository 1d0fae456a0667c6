// A C interface to a matrix of floats that speaks DLPack, for dlpack_round_trip.py. With pybind11
// or nanobind, these functions would be the methods of a class.
#include <cstdio>
#include <gpubuf/dlpack.hpp>
#include <gpubuf/gpubuf.hpp>

using namespace gpubuf;

struct Matrix {
  SharedBuffer<float> elements;
  std::vector<std::int64_t> shape;
};

namespace {

const Stream& our_stream() {
  static const Stream stream = Stream::create();
  return stream;
}

template <std::invocable Call>
auto or_null(Call call) noexcept -> decltype(call()) {
  try {
    return call();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return nullptr;
  }
}

}  // namespace

extern "C" {

cudaStream_t matrix_stream() {
  return or_null([] { return our_stream().get(); });
}

Matrix* matrix_filled(std::int64_t rows, std::int64_t columns, float value) {
  return or_null([&] {
    DeviceBuffer<float> elements(static_cast<std::size_t>(rows * columns), our_stream());
    fill_async(elements, value, our_stream());
    return new Matrix{std::move(elements).share(), {rows, columns}};
  });
}

/// On failure the tensor is still the caller's.
Matrix* matrix_import(DLManagedTensorVersioned* tensor) {
  return or_null([&] {
    SharedBuffer<float> elements = from_dlpack<float>(tensor, our_stream());
    const DLTensor& layout = tensor->dl_tensor;
    return new Matrix{std::move(elements), {layout.shape, layout.shape + layout.ndim}};
  });
}

DLManagedTensorVersioned* matrix_export(const Matrix* matrix, cudaStream_t consumer) {
  return or_null([&] {
    // Python's numbers for the default streams, 1 and 2, are CUDA's own handles.
    return to_dlpack(matrix->elements, matrix->shape, consumer);
  });
}

int matrix_device(const Matrix* matrix) { return matrix->elements.device(); }

void matrix_drop(Matrix* matrix) { delete matrix; }

/// Call it without the GIL, as ctypes does: a producer's deleter may need it on another thread.
std::size_t matrix_pool_bytes_after_drain() {
  drain();
  return DevicePool::default_pool().stats().live_bytes;
}
}
