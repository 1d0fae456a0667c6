#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/data.hpp"

namespace {

/// Its copy is written out, as an Eigen vector's is, and it has no default constructor.
struct Velocity {
  Velocity(float east, float north) : x(east), y(north) {}
  Velocity(const Velocity& other) : x(other.x), y(other.y) {}

  float x;
  float y;
};

struct PointsAtItself {
  PointsAtItself(const PointsAtItself&) {}
  PointsAtItself* self = this;
};

}  // namespace

template <>
inline constexpr bool gpubuf::is_device_copyable<Velocity> = true;

namespace gpubuf::test {
namespace {

static_assert(is_device_copyable<const Velocity> && is_device_copyable<const __half2>);
static_assert(is_device_copyable<Velocity[2][3]> && is_device_copyable<const __half2[2]>);
static_assert(is_device_copyable<std::pair<const Velocity, std::array<__nv_bfloat162, 2>>>);
static_assert(!is_device_copyable<PointsAtItself> && !is_device_copyable<const PointsAtItself[2]>);
static_assert(!is_device_copyable<std::pair<int, std::string>>);
static_assert(!is_device_copyable<std::tuple<__half2, std::unique_ptr<int>>>);
static_assert(!is_device_copyable<std::array<std::vector<int>, 2>>);
static_assert(!detail::Element<volatile int> && !detail::Element<int&> && !detail::Element<void>);

/// Small integers are ordinary numbers in every floating-point type.
template <detail::Element T>
PinnedBuffer<T> numbered(std::size_t count) {
  auto result = PinnedBuffer<T>::zeroed(count);
  const auto bytes = std::as_writable_bytes(std::span(result));
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % 61 + 1);
  return result;
}

TEMPLATE_TEST_CASE("types that are not trivially copyable go through every transfer", "", __half2,
                   __nv_bfloat162, Velocity, (std::pair<int, float>), (std::tuple<int, float, int>),
                   (std::pair<__half2, Velocity>), (std::array<__half2, 3>)) {
  const Stream stream = Stream::create();
  const PinnedBuffer<TestType> source = numbered<TestType>(6);
  const std::vector<TestType> pageable(source.begin(), source.end());

  DeviceBuffer<TestType> x = to_device(pageable, stream);
  CHECK(same_bytes(to_host(x.clone(), stream), source));
  CHECK(same_bytes(PinnedBuffer<TestType>::from(pageable), source));

  const DeviceView<const TestType> view = x;
  const TestType fourth = read_value(view, 3, stream);
  CHECK(same_bytes(std::span(&fourth, 1), std::span(source).subspan(3, 1)));

  fill_async(x, fourth, stream);
  auto filled = PinnedBuffer<TestType>::uninitialized(6);
  copy_sync(view, filled, stream);
  CHECK(same_bytes(filled, std::vector<TestType>(6, fourth)));

  const SharedBuffer<TestType> shared = std::move(x).share();
  CopyBatch batch;
  batch.add(std::span(source).first(2), shared.subview(0, 2));
  batch.submit(stream);
  copy_2d_async(std::span(pageable).subspan(2), 2, shared.subview(2), 2, 2, 2, stream);
  CHECK(same_bytes(to_host(shared, stream), source));
}

}  // namespace
}  // namespace gpubuf::test
