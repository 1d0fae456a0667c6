#include "space/unit/sim/parts.hpp"

namespace gpubuf::detail {
namespace {

struct Range : PoolParts {
  PoolBlock* cut(const Stream* stream, std::size_t bytes, Search search = Search::thorough) {
    return space.range.take(stream != nullptr ? life(*stream).get() : nullptr, request(bytes),
                            space.arenas.streamless(), search);
  }
  /// Whether the stream should be given a mark.
  bool put(PoolBlock* block, const Stream& stream) {
    REQUIRE(block != nullptr);
    space.range.end(*block);
    return space.range.put(*block, life(stream), life(stream)->note_free());
  }
};

TEST_CASE_METHOD(Range, "a hole is its own stream's at once, and another's once a mark is passed") {
  grow(8 * mib);
  test::Hold hold(a);
  put(cut(&a, 8 * mib), a);
  CHECK(cut(&b, mib) == nullptr);
  CHECK(cut(nullptr, mib) == nullptr);
  put(cut(&a, 8 * mib), a);
  CHECK(space.range.pending().unmarked == 8 * mib);

  StreamState::of(a)->mark();
  space.collect(SIZE_MAX);
  CHECK(space.range.pending().marked == 8 * mib);
  CHECK(cut(&b, mib) == nullptr);
  CHECK(space.range.marks_to_join(*life(b), 8 * mib).size() == 1);

  hold.release();
  REQUIRE_CUDA(cudaStreamSynchronize(a));
  space.collect(SIZE_MAX);
  put(cut(&b, 8 * mib), b);
}

TEST_CASE_METHOD(Range, "a stream joins its holes with those of a stream that it has waited for") {
  grow(8 * mib);
  PoolBlock* const first = cut(&a, 4 * mib);
  put(cut(&b, 4 * mib), b);
  put(first, a);
  CHECK_FALSE(space.range.join(life(a), 8 * mib));
  a.wait(b);
  CHECK(space.range.join(life(a), 8 * mib));
  put(cut(&a, 8 * mib), a);
}

TEST_CASE_METHOD(Range, "a block goes into the smallest row of holes, not the smallest hole") {
  grow(32 * mib);
  PoolBlock* const low = cut(&a, 4 * mib);
  const std::uintptr_t address = low->address;
  PoolBlock* const between = cut(&a, 2 * mib);
  put(cut(&a, 2 * mib), a);  // it lies beside 24 MiB that are idle
  put(low, a);
  PoolBlock* const fitted = cut(&a, 2 * mib);
  CHECK(fitted->address == address);
  put(cut(&a, 26 * mib), a);
  put(fitted, a);
  put(between, a);
}

TEST_CASE_METHOD(Range, "a quick search leaves a hole beside one that another stream has marked") {
  grow(8 * mib);
  PoolBlock* const first = cut(&a, 4 * mib);
  put(cut(&b, 4 * mib), b);
  put(first, a);
  put(cut(&a, mib, Search::quick), a);
  StreamState::of(b)->mark();
  CHECK(cut(&a, mib, Search::quick) == nullptr);
  put(cut(&a, mib), a);
}

TEST_CASE_METHOD(Range, "a free asks for a mark only once its stream keeps enough from others") {
  grow(256 * mib);
  PoolBlock* const small = cut(&a, 2 * mib);
  PoolBlock* const large = cut(&a, 254 * mib);
  CHECK_FALSE(put(small, a));
  CHECK(put(large, a));
}

TEST_CASE_METHOD(Range, "a barrier makes idle what no mark covers") {
  grow(2 * mib);
  put(cut(&a, 2 * mib), a);
  CHECK(space.collect_all().stranded == 2 * mib);
  space.pass_barrier(Context::of(0));
  CHECK(space.range.idle_bytes() == 2 * mib);
}

}  // namespace
}  // namespace gpubuf::detail
