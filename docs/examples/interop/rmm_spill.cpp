// When the pool is full, RMM's failure callback frees something, and the allocation is tried again.
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/memory_resource.hpp>
#include <rmm/mr/failure_callback_resource_adaptor.hpp>

#include "check.hpp"

using namespace gpubuf;

int main() {
  constexpr std::size_t bytes = 6 << 20;
  const Stream stream = Stream::create();
  const DevicePool pool({.max_bytes = 8 << 20});
  DeviceBuffer<std::byte> cache(bytes, stream, pool);

  const auto spill = [&](std::size_t /*bytes*/, void* /*argument*/) {
    const bool can_retry = !cache.empty();
    cache.reset();
    return can_retry;
  };
  rmm::mr::failure_callback_resource_adaptor<> resource(PoolResource(pool), spill, nullptr);

  const cuda::stream_ref order(stream.get());
  void* const data = resource.allocate(order, bytes, 256);
  expect(cache.empty() && pool.stats().live_bytes == bytes, "the cache made room");
  try {
    static_cast<void>(resource.allocate(order, bytes, 256));
    expect(false, "an allocation fails once nothing is left to spill");
  } catch (const rmm::out_of_memory& error) {
    std::puts(error.what());
  }
  resource.deallocate(order, data, bytes, 256);
}
