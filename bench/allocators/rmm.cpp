// RMM's three suballocators. For a replay each gets its memory up front, so its reservation says
// nothing.
#include <rmm/logger.hpp>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/binning_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "allocators/contenders.hpp"
#include "allocators/pool.hpp"

namespace bench {
namespace {

constexpr std::size_t alignment = 256;

std::size_t initial_bytes(const Workload& workload) {
  return (2 * workload.peak_bytes / mib + 1024) * mib;
}

rmm::mr::pool_memory_resource make_pool(std::size_t bytes) {
  return rmm::mr::pool_memory_resource(rmm::mr::cuda_memory_resource(), bytes);
}

rmm::mr::arena_memory_resource make_arena(std::size_t bytes) {
  return rmm::mr::arena_memory_resource(rmm::mr::cuda_memory_resource(), bytes);
}

/// Bins from 256 B to 1 MiB, in front of a pool.
rmm::mr::binning_memory_resource make_binning(std::size_t bytes) {
  return {make_pool(bytes), 8, 20};
}

template <auto Make>
class Rmm {
public:
  explicit Rmm(std::size_t bytes) : resource_(Make(bytes)) {}

  void* get(std::size_t bytes, cudaStream_t stream) {
    return resource_.allocate(cuda::stream_ref(stream), bytes, alignment);
  }
  void put(void* data, std::size_t bytes, cudaStream_t stream) {
    resource_.deallocate(cuda::stream_ref(stream), data, bytes, alignment);
  }
  static std::optional<std::size_t> peak_reserved() { return {}; }

private:
  decltype(Make(0)) resource_;
};

/// Starts with all of its limit, so as to have it in one piece. With none it starts empty and
/// grows.
class GrowingPool {
public:
  explicit GrowingPool(std::size_t limit)
      : resource_(rmm::mr::cuda_memory_resource(), limit == gpubuf::unlimited ? 0 : limit,
                  limit == gpubuf::unlimited ? std::nullopt : std::optional(limit)) {
    rmm::default_logger().set_level(rapids_logger::level_enum::off);  // it logs each refusal
  }

  void* get(std::size_t bytes, cudaStream_t stream) {
    return resource_.allocate(cuda::stream_ref(stream), bytes, alignment);
  }
  void put(void* data, std::size_t bytes, cudaStream_t, cudaStream_t last) {
    resource_.deallocate(cuda::stream_ref(last), data, bytes, alignment);
  }
  [[nodiscard]] Reserved reserved() const { return {resource_.pool_size(), resource_.pool_size()}; }

private:
  rmm::mr::pool_memory_resource resource_;
};

}  // namespace

std::unique_ptr<Pool> make_rmm_pool(std::size_t limit) {
  return std::make_unique<PoolOf<GrowingPool>>(limit);
}

std::unique_ptr<Replay> rmm_pool(const Workload& workload) {
  return replay_pointers<Rmm<make_pool>>(workload, initial_bytes(workload));
}

std::unique_ptr<Replay> rmm_arena(const Workload& workload) {
  return replay_pointers<Rmm<make_arena>>(workload, initial_bytes(workload));
}

std::unique_ptr<Replay> rmm_binning(const Workload& workload) {
  return replay_pointers<Rmm<make_binning>>(workload, initial_bytes(workload));
}

}  // namespace bench
