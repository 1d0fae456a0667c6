// PinnedAllocator, PinnedBuffer and HostVector.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "support/data.hpp"
#include "support/host_memory.hpp"
#include "support/messages.hpp"

namespace gpubuf::test {
namespace {

using Traits = std::allocator_traits<PinnedAllocator<int>>;
static_assert(std::same_as<Traits::rebind_alloc<char>, PinnedAllocator<char>>);
static_assert(std::is_nothrow_copy_constructible_v<PinnedAllocator<int>>);
static_assert(std::is_nothrow_move_assignable_v<PinnedVector<int>>);
static_assert(detail::HostRange<PinnedBuffer<int>> && detail::HostRange<HostVector<int>>);
static_assert(!std::is_copy_constructible_v<PinnedBuffer<int>>);
static_assert(std::is_nothrow_move_constructible_v<PinnedBuffer<int>>);
static_assert(std::is_nothrow_swappable_v<PinnedBuffer<int>>);

TEST_CASE("pinned allocators are equal if they share a pool, through rebinding and moves") {
  const PinnedPool pool;
  PinnedAllocator<int> allocator(pool);
  const PinnedAllocator<char> rebound(allocator);
  CHECK(rebound == allocator);
  CHECK(allocator != PinnedAllocator<int>());
  CHECK(PinnedAllocator<int>() == PinnedAllocator<char>(PinnedPool::default_pool()));

  const PinnedAllocator<int> moved(std::move(allocator));
  CHECK(moved == allocator);
  PinnedAllocator<int>(rebound).deallocate(allocator.allocate(5), 5);
  CHECK(pool.stats().frees == 1);
  CHECK_REFUSED(std::length_error, Mentions(SIZE_MAX / 2, 4), allocator.allocate(SIZE_MAX / 2));
}

TEST_CASE("standard containers keep their elements in pinned memory, and give it all back") {
  const PinnedPool pool;
  const PinnedAllocator<int> allocator(pool);

  SECTION("vector") {
    PinnedVector<std::string> vector(allocator);
    for (int i = 0; i < 1000; ++i) vector.push_back(std::to_string(i));
    vector.shrink_to_fit();
    CHECK(vector[999] == "999");
    CHECK(is_pinned(vector.data()));
    CHECK(pool.stats().live_bytes == 1000 * sizeof(std::string));
  }
  SECTION("list") {
    std::list<int, PinnedAllocator<int>> list({3, 1}, allocator);
    list.splice(list.end(), decltype(list)({2}, allocator));
    list.sort();
    CHECK(std::ranges::equal(list, std::vector{1, 2, 3}));
    CHECK(is_pinned(&list.back()));
  }
  SECTION("map") {
    std::map<int, int, std::less<>, PinnedAllocator<std::pair<const int, int>>> map(allocator);
    for (int i = 0; i < 100; ++i) map[i] = i * i;
    map.erase(3);
    CHECK(map.at(9) == 81);
    CHECK(is_pinned(&map.at(9)));
    CHECK(pool.stats().live_blocks == 99);
  }
  SECTION("string") {
    std::basic_string<char, std::char_traits<char>, PinnedAllocator<char>> text(100, 'a',
                                                                                allocator);
    text += "end";
    CHECK(text.ends_with("aend"));
    CHECK(is_pinned(text.data()));
  }
  SECTION("allocate_shared") {
    const auto shared = std::allocate_shared<std::string>(allocator, "shared");
    CHECK(*shared == "shared");
    CHECK(is_pinned(shared.get()));
  }
  SECTION("over-aligned elements") {
    const PinnedVector<char> in_the_way(1, allocator);
    const PinnedVector<Blob<4096, 4096>> vector(3, allocator);
    CHECK(is_aligned(vector.data(), 4096));
  }
  CHECK(pool.stats().allocations > 0);
  CHECK(pool.stats().live_bytes == 0);
}

TEST_CASE("a container's pool follows its contents") {
  const PinnedPool first_pool;
  const PinnedPool second_pool;
  {
    PinnedVector<int> first(10, 1, first_pool);
    PinnedVector<int> second(20, 2, second_pool);
    const int* const data = first.data();
    SECTION("through swap") {
      swap(first, second);
      CHECK(second.data() == data);
      CHECK(first.get_allocator().pool() == second_pool);
    }
    SECTION("through move assignment") {
      second = std::move(first);
      CHECK(second.data() == data);
      first.assign(5, 3);
      CHECK(is_pinned(first.data()));
    }
    SECTION("through copy assignment") { second = first; }
    CHECK(second.get_allocator().pool() == first_pool);
    CHECK(std::ranges::count(second, 1) == 10);
  }
  CHECK(first_pool.stats().live_bytes == 0);
  CHECK(second_pool.stats().live_bytes == 0);
}

TEST_CASE("pinned containers keep their pool alive") {
  const PinnedVector<int> vector(10, 7, PinnedPool());
  const auto buffer = PinnedBuffer<int>::from(vector, PinnedPool());
  drain();
  CHECK((is_pinned(vector.data()) && is_pinned(buffer.data())));
  CHECK(same_bytes(buffer, vector));
}

TEST_CASE("a pinned buffer is made zeroed, from a range or uninitialised") {
  const PinnedPool pool;
  const auto values = pattern(1000);
  CHECK(same_bytes(PinnedBuffer<std::uint32_t>::from(values, pool), values));
  CHECK(std::ranges::count(PinnedBuffer<int>::zeroed(1000, pool), 0) == 1000);

  auto buffer = PinnedBuffer<double>::uninitialized(5, pool);
  buffer[4] = 2.5;
  CHECK(buffer.size_bytes() == 40);
  CHECK(*(buffer.end() - 1) == 2.5);
  CHECK(pool.stats().live_bytes == 40);

  CHECK(PinnedBuffer<int>::from(std::vector<int>(), pool).empty());
  const std::span<const int> null(static_cast<const int*>(nullptr), 3);
  CHECK_REFUSED(std::invalid_argument, Mentions("null"), PinnedBuffer<int>::from(null, pool));
  const DeviceBuffer<int> device(4, Stream::create());
  CHECK_REFUSED(std::invalid_argument, Mentions("memory of device"),
                PinnedBuffer<int>::from(std::span(device.data(), 4), pool));
}

TEST_CASE("moving a pinned buffer leaves the source empty, and frees what it replaces") {
  const PinnedPool pool;
  auto first = PinnedBuffer<int>::zeroed(10, pool);
  auto second = PinnedBuffer<int>::zeroed(20, pool);
  const int* const data = first.data();
  second = std::move(first);
  CHECK((first.empty() && first.data() == nullptr));
  CHECK(pool.stats().live_bytes == 40);
  swap(first, second);
  CHECK(first.data() == data);
  first.reset();
  CHECK(pool.stats().live_bytes == 0);
}

TEST_CASE("a host vector acts like a plain one, and compares with it") {
  HostVector<int> vector(3, 7);
  CHECK(vector == std::vector{7, 7, 7});
  CHECK(std::vector{7, 7, 8} != vector);
  CHECK(vector != std::vector{7, 7});
  vector.resize(2 * mib);
  vector.back() = 1;
  vector.resize(2);
  vector.shrink_to_fit();
  CHECK(vector == PinnedVector<int>{7, 7});

  CHECK(HostVector<std::string>(2)[1].empty());
  CHECK(is_aligned(HostVector<Blob<8192, 8192>>(1).data(), 8192));
}

}  // namespace
}  // namespace gpubuf::test
