// The examples of docs/lifetime.md.
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <memory>
#include <stdexcept>

using namespace gpubuf;

namespace {

constexpr std::size_t n = 1024;

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorName(result));
}

bool drop_under_a_copy(const Stream& compute, const Stream& transfer) {
  PinnedVector<int> result(n);
  {
    DeviceBuffer<int> x(n, compute);
    fill_async(x, 1, compute);
    transfer.wait(compute);  // reads against writes: yours to order
    copy_async(x, result, transfer);
  }  // returns at once; the memory is not reused before the copy has run
  transfer.synchronize();
  return result.back() == 1;
}

bool announce_your_own_work(const Stream& compute, const Stream& transfer) {
  DeviceBuffer<int> x(n, compute);
  x.use_on(transfer);
  cudaMemsetAsync(x.data(), 0xff, x.size_bytes(), transfer);
  x.done_on(transfer);  // optional: the free of x need not wait for later work on transfer

  return read_value(x, n - 1, transfer) == -1;
}

bool release_a_foreign_owner(const Stream& stream) {
  void* memory = nullptr;
  cudaMalloc(&memory, n * sizeof(int));
  std::shared_ptr<void> owner(memory, cudaFree);
  SharedBuffer<int> x = foreign<int>(std::move(owner), memory, n, stream);
  fill_async(x, 3, stream);
  x.reset();  // returns at once
  drain();    // the fill has run, and so has cudaFree

  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, memory));
  return attributes.type == cudaMemoryTypeUnregistered;
}

}  // namespace

int main() {
  const Stream compute = Stream::create();
  const Stream transfer = Stream::create();
  const bool right = drop_under_a_copy(compute, transfer) &&
                     announce_your_own_work(compute, transfer) && release_a_foreign_owner(compute);
  std::puts(right ? "all three examples gave the right data" : "wrong data");
  return right ? 0 : 1;
}
