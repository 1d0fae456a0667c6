// Sums pool buffers over every visible GPU with NCCL, from one process.
#include <nccl.h>

#include <cstdio>
#include <gpubuf/gpubuf.hpp>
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
  std::printf("all-reduce is right; ranks: %d\n", devices);
}
