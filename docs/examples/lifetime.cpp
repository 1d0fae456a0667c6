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
  {
    PinnedVector<int> staging(n, 2);
    x.use_on(transfer);
    use_on(staging, transfer);
    check(cudaMemcpyAsync(x.data(), staging.data(), x.size_bytes(), cudaMemcpyDefault, transfer));
    x.done_on(transfer);  // optional: the free of x need not wait for later work on transfer
  }
  return read_value(x, n - 1, transfer) == 2;
}

bool release_a_foreign_owner(const Stream& stream) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, n * sizeof(int)));
  std::shared_ptr<void> owner(memory, cudaFree);
  const std::weak_ptr<void> watcher = owner;

  SharedBuffer<int> x = foreign<int>(std::move(owner), memory, n, stream);
  fill_async(x, 3, stream);
  x.reset();  // returns at once
  drain();    // the fill has run, and so has cudaFree
  return watcher.expired();
}

bool capture_a_temporary(const Stream& stream) {
  PinnedVector<int> input(n);
  PinnedVector<int> output(n);
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  {
    const DeviceBuffer<int> temporary = to_device(input, stream);
    copy_async(temporary, output, stream);
  }  // the memory now belongs to the graph
  check(cudaStreamEndCapture(stream, &graph));

  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  input.back() = 4;
  check(cudaGraphLaunch(executable, stream));
  stream.synchronize();
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
  return output.back() == 4;
}

}  // namespace

int main() {
  const Stream compute = Stream::create();
  const Stream transfer = Stream::create();
  const bool right = drop_under_a_copy(compute, transfer) &&
                     announce_your_own_work(compute, transfer) &&
                     release_a_foreign_owner(compute) && capture_a_temporary(compute);
  std::puts(right ? "all four examples gave the right data" : "wrong data");
  return right ? 0 : 1;
}
