// Sums buffers over every visible GPU with NCCL, from one process: first pool buffers, and then
// Shareable ones that are registered with it.
#include <nccl.h>

#include <cstdio>
#include <deque>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/shareable.hpp>
#include <vector>

#include "check.hpp"

using namespace gpubuf;

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

constexpr std::size_t count = 1 << 20;

struct Rank {
  Rank(int device, ncclComm_t made)
      : communicator(made, ncclCommDestroy), stream(Stream::create({.device = device})) {}

  std::unique_ptr<ncclComm, decltype(&ncclCommDestroy)> communicator;
  Stream stream;
  DevicePool pool{{.device = stream.device(), .peer_access = true}};
  DeviceBuffer<int> part{count, stream, pool};
  DeviceBuffer<int> sum{count, stream, pool};
};

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 19, 0)
/// NCCL can send from and receive into a registered buffer, with no copy through its own.
class Registered {
public:
  explicit Registered(const Rank& rank)
      : buffer(count, rank.stream, Shareable{.peer_access = true}), rank_(rank) {
    check(cudaSetDevice(buffer.device()));
    check(ncclCommRegister(rank.communicator.get(), buffer.data(), buffer.size_bytes(), &handle_));
  }
  Registered(const Registered&) = delete;
  Registered& operator=(const Registered&) = delete;
  ~Registered() {
    // The registration ends after the work on the buffer, and before the buffer does.
    cudaStreamSynchronize(rank_.stream);
    if (handle_ != nullptr) ncclCommDeregister(rank_.communicator.get(), handle_);
  }

  DeviceBuffer<int, Owning, Shareable> buffer;

private:
  const Rank& rank_;
  void* handle_ = nullptr;
};

void reduce_registered(const std::vector<Rank>& ranks) {
  std::deque<Registered> parts;
  for (const Rank& rank : ranks) fill_async(parts.emplace_back(rank).buffer, 3, rank.stream);

  check(ncclGroupStart());
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    int* const data = parts[i].buffer.data();
    check(ncclAllReduce(data, data, count, ncclInt, ncclSum, ranks[i].communicator.get(),
                        ranks[i].stream));
  }
  check(ncclGroupEnd());

  for (const Registered& part : parts) {
    expect(all_equal(part.buffer, 3 * static_cast<int>(ranks.size()), part.buffer.stream()),
           "each registered buffer has the sum");
  }
}
#else
void reduce_registered(const std::vector<Rank>&) {
  std::puts("skipped: registered buffers, which need NCCL 2.19");
}
#endif

int main() {
  int devices = 0;
  check(cudaGetDeviceCount(&devices));
  std::vector<ncclComm_t> communicators(static_cast<std::size_t>(devices));
  check(ncclCommInitAll(communicators.data(), devices, nullptr));

  std::vector<Rank> ranks;
  for (ncclComm_t communicator : communicators) {
    const int device = static_cast<int>(ranks.size());
    Rank& rank = ranks.emplace_back(device, communicator);
    fill_async(rank.part, device + 1, rank.stream);
  }

  check(ncclGroupStart());
  for (Rank& rank : ranks) {
    check(ncclAllReduce(rank.part.data(), rank.sum.data(), count, ncclInt, ncclSum,
                        rank.communicator.get(), rank.stream));
  }
  check(ncclGroupEnd());
  for (Rank& rank : ranks) rank.part.reset();  // safe now: the group's work is on the home stream

  for (const Rank& rank : ranks) {
    expect(all_equal(rank.sum, devices * (devices + 1) / 2, rank.stream), "each rank has the sum");
  }
  reduce_registered(ranks);
  std::printf("all-reduce is right; ranks: %d\n", devices);
}
