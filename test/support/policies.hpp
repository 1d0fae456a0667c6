// An allocation policy as a user would write one, and the list that conformance tests run over.
#pragma once

#include <atomic>
#include <cstddef>
#include <gpubuf/growable.hpp>
#include <gpubuf/managed.hpp>
#include <gpubuf/policies.hpp>
#include <gpubuf/shareable.hpp>
#include <memory>
#include <tuple>

#include "support/runtime.hpp"

namespace gpubuf::test {

/// Has only the two members that the concept asks for. Copies share their counts.
struct CountingPolicy {
  struct Counts {
    std::atomic<int> allocations = 0;
    std::atomic<int> frees = 0;
    std::atomic<std::size_t> live_bytes = 0;
  };

  void* allocate(std::size_t bytes, const Stream& stream) const {
    void* data = nullptr;
    check_cuda(cudaMallocAsync(&data, bytes, stream));
    ++counts->allocations;
    counts->live_bytes += bytes;
    return data;
  }
  void deallocate(void* data, std::size_t bytes, const Stream& stream) const noexcept {
    cudaFreeAsync(data, stream);
    counts->live_bytes -= bytes;
    ++counts->frees;
  }

  std::shared_ptr<Counts> counts = std::make_shared<Counts>();
};

/// For TEMPLATE_LIST_TEST_CASE.
using AllPolicies =
    std::tuple<Pooled, MallocAsync, Malloc, Growable, Managed, Shareable, CountingPolicy>;
using NonBlockingPolicies = std::tuple<Pooled, MallocAsync, CountingPolicy>;
using AdoptingPolicies = std::tuple<MallocAsync, Malloc, CountingPolicy>;

}  // namespace gpubuf::test
