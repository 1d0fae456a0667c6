#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#if __has_include(<dlpack/dlpack.h>)

#include <gpubuf/dlpack.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/pitched.hpp>
#include <vector>

#include "support/data.hpp"
#include "support/errors.hpp"
#include "support/hold.hpp"
#include "support/policies.hpp"

namespace gpubuf::test {
namespace {

struct CallDeleter {
  void operator()(DLManagedTensorVersioned* tensor) const { tensor->deleter(tensor); }
};
using Tensor = std::unique_ptr<DLManagedTensorVersioned, CallDeleter>;
using Extents = std::vector<std::int64_t>;

/// As a framework would read it: the library is not told.
void queue_read(const Tensor& tensor, PinnedVector<int>& into, cudaStream_t stream) {
  check_cuda(cudaMemcpyAsync(into.data(), tensor->dl_tensor.data, into.size() * sizeof(int),
                             cudaMemcpyDeviceToHost, stream));
}

}  // namespace

static_assert(detail::Exportable<DeviceBuffer<int>> &&
              detail::Exportable<const SharedBuffer<const int>&>);
static_assert(!detail::Exportable<DeviceBuffer<int>&> && !detail::Exportable<DeviceView<int>>);
static_assert(!detail::Exportable<DeviceBuffer<Blob<4>>> && !detail::DlpackElement<long double>);

TEST_CASE("an exported tensor describes the buffer's own memory, and keeps it alive") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  DeviceBuffer<float> x(24, stream, pool);
  const float* const data = x.data();
  Tensor tensor(to_dlpack(std::move(x), {2, 3, 4}, stream));

  const DLTensor& layout = tensor->dl_tensor;
  CHECK(tensor->version.major == 1);
  CHECK(tensor->flags == 0);
  CHECK((layout.data == data && layout.byte_offset == 0));
  CHECK((layout.device.device_type == kDLCUDA && layout.device.device_id == 0));
  CHECK((layout.dtype.code == kDLFloat && layout.dtype.bits == 32 && layout.dtype.lanes == 1));
  CHECK(Extents(layout.shape, layout.shape + layout.ndim) == Extents{2, 3, 4});
  CHECK(Extents(layout.strides, layout.strides + layout.ndim) == Extents{12, 4, 1});

  CHECK(pool.stats().live_bytes == 96);
  tensor.reset();
  CHECK(pool.stats().live_bytes == 0);
}

TEST_CASE("managed and pinned memory is exported as what it is, and can be imported again") {
  const Stream stream = Stream::create();
  const bool is_managed = GENERATE(false, true);
  void* data = nullptr;
  REQUIRE_CUDA(is_managed ? cudaMallocManaged(&data, 400) : cudaMallocHost(&data, 400));
  const std::shared_ptr<void> owner(data, is_managed ? cudaFree : cudaFreeHost);
  DLManagedTensorVersioned* const tensor =
      to_dlpack(foreign<int>(owner, data, 100, stream), stream);
  CHECK(tensor->dl_tensor.device.device_type == (is_managed ? kDLCUDAManaged : kDLCUDAHost));
  CHECK(tensor->dl_tensor.device.device_id == 0);
  CHECK(from_dlpack<int>(tensor, stream).data() == data);
  drain();
}

TEST_CASE("a const slice, a scalar and an empty buffer can be exported") {
  const Stream stream = Stream::create();
  const SharedBuffer<const int> shared = DeviceBuffer<int>(8, stream).share();

  const Tensor slice(to_dlpack(shared.slice(3), stream));
  CHECK(slice->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  CHECK(slice->dl_tensor.data == shared.data() + 3);
  CHECK((slice->dl_tensor.ndim == 1 && slice->dl_tensor.shape[0] == 5));

  CHECK(Tensor(to_dlpack(shared.slice(0, 1), {}, stream))->dl_tensor.ndim == 0);
  CHECK(Tensor(to_dlpack(shared.slice(2, 0), {4, 0}, stream))->dl_tensor.data == nullptr);
  CHECK(Tensor(to_dlpack(SharedBuffer<int>(), stream))->dl_tensor.device.device_id == 0);
}

TEST_CASE("a pitched buffer, or a part of one, is exported with its strides") {
  const Stream stream = Stream::create();
  const DevicePool pool;
  PitchedBuffer<float, 3> volume({2, 3, 5}, stream, pool);
  const float* const data = volume.data();
  const bool is_whole = GENERATE(false, true);
  const PitchedView<const float, 3> part = volume.subview({1, 1, 1}, {1, 2, 4});
  CHECK_THROWS_AS(to_dlpack(DeviceBuffer<float>(1, stream), part, stream), std::invalid_argument);
  Tensor tensor(is_whole ? to_dlpack(std::move(volume), stream)
                         : to_dlpack(std::move(volume).share(), part, stream));

  const DLTensor& layout = tensor->dl_tensor;
  CHECK(layout.data == (is_whole ? data : part.data()));
  CHECK(tensor->flags == (is_whole ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY));
  CHECK(Extents(layout.shape, layout.shape + 3) ==
        (is_whole ? Extents{2, 3, 5} : Extents{1, 2, 4}));
  CHECK(Extents(layout.strides, layout.strides + layout.ndim) == Extents{384, 128, 1});
  CHECK(pool.stats().live_bytes == 6 * 512);
  tensor.reset();
  CHECK(pool.stats().live_bytes == 0);
}

TEST_CASE("a shape that does not fit is refused, and the owner keeps its memory") {
  const Stream stream = Stream::create();
  DeviceBuffer<int> x(6, stream);
  const auto export_as = [&](const Extents& shape) {
    return to_dlpack(std::move(x), shape, stream);
  };
  CHECK(message_of<std::invalid_argument>([&] {
          return export_as({2, 4});
        }) == "the shape (2, 4) has 8 elements, but the buffer has 6");
  CHECK_THROWS_AS(export_as({-2, -3}), std::invalid_argument);
  CHECK_THROWS_AS(export_as({1LL << 32, 1LL << 32}), std::length_error);
  CHECK(x.size() == 6);
}

TEMPLATE_LIST_TEST_CASE("a consumer's read sees a pending fill, even of a second export", "",
                        NonBlockingPolicies) {
  const Stream home = Stream::create();
  const RawStream consumer;
  PinnedVector<int> read(1000);
  const SharedBuffer<int> x = DeviceBuffer<int, Owning, TestType>(read.size(), home).share();
  fill_async(x, 1, home);
  home.synchronize();
  const Tensor earlier(to_dlpack(x, consumer));

  Hold hold(home);
  fill_async(x, 7, home);
  const Tensor tensor(to_dlpack(x, consumer));
  queue_read(tensor, read, consumer.get());
  CHECK(cudaStreamQuery(consumer.get()) == cudaErrorNotReady);
  hold.release();
  REQUIRE_CUDA(cudaStreamSynchronize(consumer.get()));
  CHECK(read == PinnedVector<int>(read.size(), 7));
  CHECK_FALSE(hold.timed_out());
}

TEMPLATE_LIST_TEST_CASE("a block is not reused under a consumer that called the deleter at once",
                        "", NonBlockingPolicies) {
  using Buffer = DeviceBuffer<int, Owning, TestType>;
  const Stream home = Stream::create();
  const RawStream consumer;
  PinnedVector<int> read(1000);
  Buffer x(read.size(), home);
  fill_async(x, 7, home);
  Tensor tensor(to_dlpack(std::move(x), consumer));

  Hold hold(consumer.get());
  queue_read(tensor, read, consumer.get());
  tensor.reset();
  Buffer next(read.size(), home);
  fill_async(next, -1, home);
  home.synchronize();
  hold.release();
  REQUIRE_CUDA(cudaStreamSynchronize(consumer.get()));
  CHECK(read == PinnedVector<int>(read.size(), 7));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a raw consumer stream may be destroyed before the deleter is called") {
  const Stream home = Stream::create();
  const DevicePool pool;
  PinnedVector<int> read(1000);
  RawStream consumer;
  Tensor tensor(to_dlpack(DeviceBuffer<int>::filled(read.size(), 7, home, pool), consumer));
  queue_read(tensor, read, consumer.get());
  consumer.destroy();
  tensor.reset();
  const auto next = DeviceBuffer<int>::filled(read.size(), -1, home, pool);
  home.synchronize();
  drain();
  CHECK(read == PinnedVector<int>(read.size(), 7));
  CHECK(pool.stats().live_bytes == next.size_bytes());
}

TEST_CASE("an export can be imported again, and is freed after both") {
  const Stream home = Stream::create();
  const Stream consumer = Stream::create();
  const DevicePool pool;
  const auto values = pattern(60);
  auto back = from_dlpack<std::uint32_t>(
      to_dlpack(to_device(values, home, pool), {6, 10}, consumer), consumer);
  CHECK(to_host(back, consumer) == values);
  back.reset();
  drain();
  CHECK(pool.stats().live_bytes == 0);
}

}  // namespace gpubuf::test

#else

TEST_CASE("buffers are exported through DLPack") { SKIP("DLPack is not installed"); }

#endif
