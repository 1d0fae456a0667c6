// What an owner does, under every allocation policy.
#include <algorithm>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <vector>

#include "support/data.hpp"
#include "support/messages.hpp"
#include "support/policies.hpp"

namespace gpubuf::test {
namespace {

template <AllocationPolicy Policy, detail::Element T = std::uint32_t>
using Owner = DeviceBuffer<T, Owning, Policy>;

static_assert(std::same_as<DeviceBuffer<int>, DeviceBuffer<int, Owning, Pooled>>);
static_assert(sizeof(Owner<Malloc>) == sizeof(Owner<Pooled>), "an empty policy takes no room");
static_assert(!AllocationPolicy<NoDealloc>);

TEMPLATE_LIST_TEST_CASE("an owner describes its memory and holds what is put in it", "",
                        AllPolicies) {
  const Stream stream = Stream::create();
  for (const std::size_t count : {1U, 63U, 1000U, 700'001U}) {
    Owner<TestType> buffer(count, stream);
    CHECK(buffer.size() == count);
    CHECK(buffer.size_bytes() == count * 4);
    CHECK_FALSE(buffer.empty());
    CHECK(buffer.device() == 0);
    CHECK(buffer.stream() == stream);
    CHECK(is_aligned(buffer.data(), 256));
    const auto values = pattern(count);
    copy_async(values, buffer, stream);
    CHECK(same_bytes(to_host(buffer, stream), values));
  }
}

TEMPLATE_LIST_TEST_CASE("an owner of no elements is valid everywhere", "", AllPolicies) {
  const Stream stream = Stream::create();
  Owner<TestType> buffer;
  CHECK(buffer.device() == -1);
  SECTION("made by default") {}
  SECTION("made on a stream") {
    buffer = Owner<TestType>(0, stream);
    CHECK(buffer.stream() == stream);
    CHECK(buffer.device() == 0);
  }
  const bool has_addresses = std::same_as<TestType, Growable> && buffer.device() == 0;
  CHECK((buffer.empty() && (buffer.data() != nullptr) == has_addresses));
  buffer.use_on(stream);
  buffer.done_on(stream);
  fill_async(buffer, 1, stream);
  copy_sync(std::vector<std::uint32_t>(), buffer.subview(0, 0), stream);
  CHECK(to_host(buffer, stream).empty());
  CHECK(buffer.clone().share().empty());

  if (buffer.device() < 0) buffer = Owner<TestType>(0, stream);
  buffer.resize(3);
  fill_async(buffer, 6, stream);
  CHECK(read_value(buffer, 2, stream) == 6);
}

TEMPLATE_LIST_TEST_CASE("owners move and swap, and leave the source empty", "", AllPolicies) {
  static_assert(!std::is_copy_constructible_v<Owner<TestType>>);
  static_assert(std::is_nothrow_move_constructible_v<Owner<TestType>>);
  static_assert(std::is_nothrow_move_assignable_v<Owner<TestType>>);
  static_assert(std::is_nothrow_swappable_v<Owner<TestType>>);
  const Stream stream = Stream::create();
  const Stream other_stream = Stream::create();
  const auto values = pattern(100);
  auto first = to_device(values, stream, TestType());
  const DeviceView<std::uint32_t> view = first;

  Owner<TestType> second = std::move(first);
  CHECK((first.empty() && first.data() == nullptr));
  first = Owner<TestType>(7, other_stream);
  swap(first, second);
  CHECK(second.size() == 7);
  CHECK(second.stream() == other_stream);
  second = std::move(first);
  auto& same = second;
  second = std::move(same);
  CHECK(first.empty());
  CHECK(second.stream() == stream);
  CHECK(second.data() == view.data());
  CHECK(same_bytes(to_host(view, stream), values));
}

TEMPLATE_LIST_TEST_CASE("resize keeps the leading elements and the stream", "", AllPolicies) {
  const Stream stream = Stream::create();
  const auto values = pattern(1000);
  auto buffer = to_device(values, stream, TestType());
  std::size_t kept = values.size();
  for (const std::size_t count : {1000U, 100'000U, 999U, 10U, 0U, 5U}) {
    buffer.resize(count);
    kept = std::min(kept, count);
    CHECK(buffer.size() == count);
    CHECK(buffer.stream() == stream);
    CHECK(same_bytes(to_host(buffer.subview(0, kept), stream), std::span(values).first(kept)));
  }
}

TEMPLATE_LIST_TEST_CASE("a clone is a separate copy on the same stream", "", AllPolicies) {
  const Stream stream = Stream::create();
  const auto values = pattern(1000);
  auto buffer = to_device(values, stream, TestType());
  const auto copy = buffer.clone();
  fill_async(buffer, 0, stream);
  CHECK(copy.stream() == stream);
  CHECK(same_bytes(to_host(copy, stream), values));
}

TEMPLATE_LIST_TEST_CASE("a call on an ended view throws", "", AllPolicies) {
  const Stream stream = Stream::create();
  Owner<TestType> buffer(10, stream);
  const auto view = buffer.subview(2, 4);
  SECTION("after shrinking") { buffer.resize(8); }
  if constexpr (!std::same_as<TestType, Growable>) {
    SECTION("after growing") { buffer.resize(20); }
    SECTION("after resize to the same size") { buffer.resize(10); }
  }
  SECTION("after reset") { buffer.reset(); }
  SECTION("after assignment") { buffer = Owner<TestType>(10, stream); }

  Owner<TestType> successor(10, stream);
  CHECK_REFUSED(std::invalid_argument, Mentions("view"), fill_async(view, 1, stream));
  CHECK_THROWS_AS(to_host(view, stream), std::invalid_argument);
  CHECK_THROWS_AS(copy_async(successor.subview(0, 4), view, stream), std::invalid_argument);
  CHECK_THROWS_AS(view.subview(1).use_on(stream), std::invalid_argument);
}

TEMPLATE_LIST_TEST_CASE("over-aligned elements get their alignment", "", AllPolicies) {
  using Page = Blob<4096, 4096>;
  const Stream stream = Stream::create();
  const auto values = pattern<Page>(3);
  std::vector<Owner<TestType>> in_the_way;
  for (int i = 0; i < 4; ++i) {
    in_the_way.emplace_back(1, stream);
    auto buffer = to_device(values, stream, TestType());
    CHECK(is_aligned(buffer.data(), 4096));
    buffer.resize(5);
    CHECK(is_aligned(buffer.data(), 4096));
    CHECK(same_bytes(to_host(buffer.subview(0, 3), stream), values));
  }
}

TEMPLATE_LIST_TEST_CASE("an owner becomes const, reinterpreted or shared with no copy", "",
                        AllPolicies) {
  const Stream stream = Stream::create();
  const auto values = pattern(101);
  auto buffer = to_device(values, stream, TestType());
  const auto view = buffer.view();

  CHECK_REFUSED(std::invalid_argument, Mentions(404, 8),
                std::move(buffer).template reinterpret_as<double>());
  REQUIRE(buffer.size() == 101);
  Owner<TestType, std::byte> bytes = std::move(buffer).template reinterpret_as<std::byte>();
  Owner<TestType, const std::byte> constant = std::move(bytes);
  CHECK(same_bytes(to_host(constant.clone(), stream), values));
  const SharedBuffer<const std::byte> shared = std::move(constant).share();

  CHECK((buffer.empty() && bytes.empty() && constant.empty()));
  CHECK(shared.raw_view().data == view.data());
  CHECK(shared.stream() == stream);
  CHECK(same_bytes(to_host(view, stream), values));
}

TEMPLATE_LIST_TEST_CASE("a size that overflows is refused, and the owner stays as it was", "",
                        AllPolicies) {
  const Stream stream = Stream::create();
  const auto values = pattern(10);
  auto buffer = to_device(values, stream, TestType());
  const auto view = buffer.view();
  CHECK_REFUSED(std::length_error, Mentions(SIZE_MAX / 2, 4),
                Owner<TestType>(SIZE_MAX / 2, stream));
  CHECK_REFUSED(std::length_error, Mentions(SIZE_MAX / 2, 4), buffer.resize(SIZE_MAX / 2));
  CHECK(same_bytes(to_host(view, stream), values));
}

TEMPLATE_TEST_CASE("more than any device has is OutOfMemory, and the owner stays as it was", "",
                   Pooled, MallocAsync, Malloc, Growable, Shareable) {
  const Stream stream = Stream::create();
  const auto values = pattern<std::byte>(10);
  auto buffer = to_device(values, stream, TestType());
  const auto view = buffer.view();
  for (const std::size_t bytes : {std::size_t{1} << 50, std::size_t{PTRDIFF_MAX}}) {
    CHECK_REFUSED(OutOfMemory, Mentions(bytes), buffer.resize(bytes));
    REQUIRE_CUDA(cudaGetLastError());
  }
  CHECK(same_bytes(to_host(view, stream), values));
}

TEST_CASE("a policy may be one whose move is not declared noexcept") {
  struct Named : Malloc {
    const std::string name = "a member that can only be copied";
  };
  const Stream stream = Stream::create();
  Owner<Named> buffer(10, stream);
  buffer = Owner<Named>(20, stream);
  CHECK(buffer.size() == 20);
  CHECK(buffer.policy().name == Named().name);
}

TEST_CASE("ordinary host memory cannot be adopted") {
  std::vector<std::uint32_t> host(10);
  CHECK_REFUSED(std::invalid_argument, Mentions("adopted", "host memory"),
                Owner<Malloc>::adopt(host.data(), 10, Stream::create()));
}

TEMPLATE_LIST_TEST_CASE("release is the inverse of adopt", "", AdoptingPolicies) {
  const Stream stream = Stream::create();
  const TestType policy{};
  auto* const data = static_cast<std::uint32_t*>(policy.allocate(40, stream));
  auto buffer = Owner<TestType>::adopt(data, 10, stream, policy);
  const auto view = buffer.view();
  fill_async(buffer, 8, stream);

  CHECK(buffer.release() == data);
  CHECK(buffer.empty());
  CHECK(buffer.release() == nullptr);
  CHECK_THROWS_AS(to_host(view, stream), std::invalid_argument);
  CHECK(read_value(Owner<TestType>::adopt(data, 10, stream, policy), 9, stream) == 8);

  CHECK(Owner<TestType>::adopt(nullptr, 0, stream).empty());
  CHECK_REFUSED(std::invalid_argument, Mentions("null"),
                Owner<TestType>::adopt(nullptr, 10, stream));
}

TEST_CASE("a user's policy gets one free for each allocation, with its size, and none for zero") {
  const Stream stream = Stream::create();
  const CountingPolicy policy;
  const auto& counts = *policy.counts;
  {
    Owner<CountingPolicy> buffer(0, stream, policy);
    CHECK(counts.allocations == 0);
    buffer.resize(10);
    const auto shared = buffer.clone().share();
    buffer.resize(30);
    CHECK(buffer.policy().counts == policy.counts);
    CHECK(counts.live_bytes == 160);
    const Owner<CountingPolicy, Blob<1024, 1024>> padded(1, stream, policy);
  }
  CHECK(counts.allocations >= 4);
  CHECK(counts.frees == counts.allocations.load());
  CHECK(counts.live_bytes == 0);
}

struct MoveOnlyPolicy : CountingPolicy {
  explicit MoveOnlyPolicy(const CountingPolicy& base) : CountingPolicy(base) {}
  std::unique_ptr<int> unique;
};

TEST_CASE("a policy needs no copy and no default constructor") {
  const Stream stream = Stream::create();
  const CountingPolicy counting;
  Owner<MoveOnlyPolicy> buffer(10, stream, MoveOnlyPolicy(counting));
  buffer = Owner<MoveOnlyPolicy>(20, stream, MoveOnlyPolicy(counting));
  CHECK(counting.counts->live_bytes == 80);
  std::move(buffer).share().reset();
  CHECK(counting.counts->live_bytes == 0);
}

struct RefusingPolicy : Malloc {
  void* allocate(std::size_t, const Stream&) const { throw std::domain_error("over budget"); }
};

TEST_CASE("what a policy throws reaches the caller") {
  CHECK_REFUSED(std::domain_error, Mentions("over budget"),
                Owner<RefusingPolicy>(1, Stream::create()));
}

std::uint64_t attribute(cudaMemPool_t pool, cudaMemPoolAttr name) {
  std::uint64_t value = 0;
  check_cuda(cudaMemPoolGetAttribute(pool, name, &value));
  return value;
}

TEST_CASE("MallocAsync allocates from the driver pool that it is given") {
  const Stream stream = Stream::create();
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  REQUIRE_CUDA(cudaMemPoolCreate(&pool, &properties));
  {
    const Owner<MallocAsync, std::byte> buffer(mib, stream, pool);
    const auto copy = buffer.clone();
    CHECK(copy.policy().pool() == pool);
    CHECK(attribute(pool, cudaMemPoolAttrUsedMemCurrent) >= 2 * mib);
  }
  stream.synchronize();
  CHECK(attribute(pool, cudaMemPoolAttrUsedMemCurrent) == 0);
  REQUIRE_CUDA(cudaMemPoolDestroy(pool));
}

TEMPLATE_LIST_TEST_CASE("the driver's default pool keeps its settings", "", AllPolicies) {
  const Stream stream = Stream::create();
  const auto buffer = to_device(pattern(mib), stream, TestType());
  cudaMemPool_t default_pool = nullptr;
  cudaMemPool_t current_pool = nullptr;
  REQUIRE_CUDA(cudaDeviceGetDefaultMemPool(&default_pool, 0));
  REQUIRE_CUDA(cudaDeviceGetMemPool(&current_pool, 0));
  CHECK(current_pool == default_pool);
  CHECK(attribute(default_pool, cudaMemPoolAttrReleaseThreshold) == 0);
}

}  // namespace
}  // namespace gpubuf::test
