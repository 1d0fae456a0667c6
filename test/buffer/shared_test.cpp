#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <memory>

#include "support/messages.hpp"
#include "support/policies.hpp"

namespace gpubuf::test {
namespace {

static_assert(std::same_as<SharedBuffer<int>, DeviceBuffer<int, Foreign>>);
static_assert(std::is_nothrow_move_constructible_v<SharedBuffer<int>>);
static_assert(std::is_nothrow_swappable_v<SharedBuffer<int>>);
static_assert(!std::is_constructible_v<SharedBuffer<int>, SharedBuffer<const int>>);

// Another library's memory.
class Tensor {
public:
  explicit Tensor(std::size_t bytes) : bytes_(bytes) { check_cuda(cudaMalloc(&data_, bytes)); }
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;
  ~Tensor() { cudaFree(data_); }

  void* data() const { return data_; }
  std::size_t size_bytes() const { return bytes_; }
  int device() const { return 0; }

private:
  void* data_ = nullptr;
  std::size_t bytes_;
};

static_assert(DeviceAllocation<Tensor> && !DeviceAllocation<std::vector<int>>);

TEST_CASE("a foreign owner is released after the last copy or slice of its buffer") {
  const Stream stream = Stream::create();
  auto tensor = std::make_shared<Tensor>(16);
  const std::weak_ptr<Tensor> watched = tensor;
  SharedBuffer<int> whole;
  SECTION("from an allocation") { whole = foreign<int>(tensor, stream); }
  SECTION("from a void pointer") { whole = foreign<int>(tensor, tensor->data(), 4, stream); }
  SECTION("from a pointer") {
    whole = foreign(tensor, static_cast<int*>(tensor->data()), 4, stream);
  }
  CHECK(whole.data() == tensor->data());
  CHECK(whole.device() == 0);
  CHECK(whole.stream() == stream);
  tensor.reset();

  copy_async(std::vector{1, 2, 3, 4}, whole, stream);
  SharedBuffer<const int> tail = whole.slice(1).slice(1, 2);
  const DeviceView<const int> view = whole;
  whole.reset();
  drain();
  CHECK_FALSE(watched.expired());
  CHECK(to_host(tail, stream) == std::vector{3, 4});

  tail.reset();
  drain();
  CHECK(watched.expired());
  CHECK_THROWS_AS(to_host(view, stream), std::invalid_argument);
}

TEST_CASE("a shared owner is freed with its last copy, of whatever type") {
  const Stream stream = Stream::create();
  const CountingPolicy policy;
  SharedBuffer<int> first = to_device(std::vector{1, 2, 3, 4}, stream, policy).share();
  SharedBuffer<int> second = first;
  SharedBuffer<std::byte> bytes = first.reinterpret_as<std::byte>();
  CHECK(second.data() == first.data());

  SharedBuffer<int> moved = std::move(first);
  CHECK((first.empty() && first.data() == nullptr));
  swap(first, moved);
  fill_bytes_async(bytes.slice(4, 8), 0, stream);
  CHECK(to_host(first, stream) == std::vector{1, 0, 0, 4});

  first = {};
  second = first;
  CHECK(policy.counts->frees == 0);
  bytes.reset();
  CHECK(policy.counts->frees == 1);
}

TEST_CASE("bad input to a shared buffer is refused, and the owner is not kept") {
  const Stream stream = Stream::create();
  const auto tensor = std::make_shared<Tensor>(44);
  int* const null = nullptr;
  CHECK_REFUSED(std::invalid_argument, Mentions(44, 8), foreign<double>(tensor, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions("null"), foreign(tensor, null, 3, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions("owner"),
                foreign<int>(nullptr, tensor->data(), 3, stream));
  CHECK_REFUSED(std::invalid_argument, Mentions("owner"),
                foreign<int>(std::shared_ptr<Tensor>(), stream));
  CHECK(tensor.use_count() == 1);

  const SharedBuffer<int> shared = foreign<int>(tensor, stream);
  CHECK_REFUSED(std::out_of_range, Mentions(5, 7, 11), shared.slice(5, 7));
  CHECK_REFUSED(std::out_of_range, Mentions(12, 11), shared.slice(12));
  CHECK_REFUSED(std::invalid_argument, Mentions(44, 8), shared.reinterpret_as<double>());
}

TEST_CASE("a foreign buffer of no elements still keeps its owner") {
  const Stream stream = Stream::create();
  const auto owner = std::make_shared<int>();
  auto empty = foreign(owner, static_cast<int*>(nullptr), 0, stream);
  CHECK(to_host(empty.slice(0), stream).empty());
  CHECK(owner.use_count() == 2);
  empty.reset();
  drain();
  CHECK(owner.use_count() == 1);
}

}  // namespace
}  // namespace gpubuf::test
