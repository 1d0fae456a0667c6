#include <gpubuf/format.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/memory_resource.hpp>
#include <gpubuf/thrust.hpp>
#include <vector>

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#if DLPACK_MAJOR_VERSION == 1
#include <gpubuf/dlpack.hpp>
#endif

#include "client.hpp"

using namespace gpubuf;

namespace {

void use_formatters(const Stream& stream) {
  DeviceBuffer<int> buffer(4, stream);
  const std::string text = fmt::format(
      "{} {} {} {} {} {} {} {} {}", buffer, buffer.view(), SharedBuffer<int>(), PinnedBuffer<int>(),
      buffer.device_pointer(), buffer.raw_view(), stream, PoolStats(), MemoryUsage());
  EXPECT(text.find("size=4") != std::string::npos);
}

void use_resources(const Stream& stream) {
  static_assert(DeviceResource<PoolResource>);
  const DevicePool pool;
  const PoolResource resource(pool);
  const cuda::stream_ref order(stream.get());
  resource.deallocate(order, resource.allocate(order, 8), 8);
  resource.deallocate_sync(resource.allocate_sync(8), 8);
  resource.deallocate_async(resource.allocate_async(8, 256, order), 8, 256, order);
  resource.deallocate(resource.allocate(8), 8);
  const DeviceBuffer<int, Owning, ResourcePolicy<PoolResource>> buffer(4, stream, resource);
  EXPECT(buffer.policy().resource() == resource && resource.pool().stats().allocations == 5);

  PinnedResource pinned(PinnedPool{});
  const std::pmr::vector<int> vector(4, &pinned);
  EXPECT(pinned.pool().stats().live_bytes == 16);
}

// Thrust's algorithms need nvcc, and these do not.
void use_thrust(const Stream& stream) {
  const DevicePool pool;
  static_cast<void>(thrust_policy(stream));
  static_cast<void>(thrust_policy_nosync(stream));
  static_cast<void>(thrust_policy(stream, pool));
  const ThrustAllocator<int> allocator(stream, pool);
  allocator.deallocate(allocator.allocate(4), 4);
  EXPECT(allocator.stream() == stream && allocator.pool() == pool);
  EXPECT(allocator != ThrustAllocator<int>());
  DeviceBuffer<int> buffer(4, stream);
  EXPECT(as_span(buffer).size() == 4);
}

void use_dlpack([[maybe_unused]] const Stream& stream) {
#if DLPACK_MAJOR_VERSION == 1
  EXPECT(dlpack_type<float>.bits == 32);
  const auto matrix =
      from_dlpack<float>(to_dlpack(DeviceBuffer<float>(6, stream), {2, 3}, stream), stream);
  EXPECT(from_dlpack<const float>(to_dlpack(matrix, stream), stream).size() == 6);
#else
  std::puts("skipped: DLPack 1 is not installed");
#endif
}

}  // namespace

void client::use_interop() {
  const Stream stream = Stream::create();
  use_formatters(stream);
  use_resources(stream);
  use_thrust(stream);
  use_dlpack(stream);
  drain();
}
