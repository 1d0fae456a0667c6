// Calls that must wait for announced work while a capture hides that work's stream.
#include <optional>

#include "helpers.hpp"
#include "support/messages.hpp"

namespace gpubuf::test::lifetime {
namespace {

// A write that is announced on a held stream.
template <AllocationPolicy Policy>
struct PendingWrite {
  PendingWrite() { home.synchronize(); }

  void write() {
    hold.emplace(other);
    check_cuda(cudaMemsetAsync(buffer.data(), 0x22, buffer.size_bytes(), other));
  }
  void check_clone_sees_it() {
    const auto copy = buffer.clone();
    let_run(home);
    hold->release();
    CHECK(all_are(to_host(copy, home), marker));
    CHECK_FALSE(hold->timed_out());
  }

  Stream home = Stream::create();
  Stream other = Stream::create();
  Owner<Policy> buffer = filled(original, home, make_policy<Policy>());
  std::optional<Hold> hold;
};

}  // namespace

TEMPLATE_LIST_TEST_CASE("clone, resize and release refuse to miss a write that a capture hides",
                        "[lifetime][graph]", NonBlockingPolicies) {
  PendingWrite<TestType> t;
  const int* const data = t.buffer.data();
  t.buffer.use_on(t.other);
  t.write();
  const Graph graph(t.other, [&] {
    const Mentions cause("capture", "done_on");
    CHECK_REFUSED(std::invalid_argument, cause, t.buffer.clone());
    CHECK_REFUSED(std::invalid_argument, cause, t.buffer.resize(2 * count));
    if constexpr (!std::same_as<TestType, Pooled>) {
      CHECK_REFUSED(std::invalid_argument, cause, t.buffer.release());
    }
  });
  CHECK((t.buffer.data() == data && t.buffer.size() == count));
  t.check_clone_sees_it();
}

TEST_CASE("a clone waits for a write whose use was ended inside a capture", "[lifetime][graph]") {
  PendingWrite<Pooled> t;
  t.buffer.use_on(t.other);
  t.write();
  const Graph graph(t.other, [&] { t.buffer.done_on(t.other); });
  const auto releaser = release_soon(*t.hold);
  CHECK(all_are(to_host(t.buffer.clone(), t.home), marker));
}

TEST_CASE("a use that began in one capture covers the work before the next", "[lifetime][graph]") {
  PendingWrite<Pooled> t;
  const Graph first(t.other, [&] {
    t.buffer.use_on(t.other);
    CHECK(t.buffer.clone().size() == count);  // nothing but captured work is announced so far
  });
  t.home.synchronize();
  t.write();
  const Graph second(t.other, [&] { CHECK_THROWS_AS(t.buffer.clone(), std::invalid_argument); });
  t.check_clone_sees_it();
}

TEMPLATE_LIST_TEST_CASE("a captured call waits at each launch for a home that was busy",
                        "[lifetime][graph]", NonBlockingPolicies) {
  const Stream home = Stream::create();
  const Stream captured = Stream::create();
  const auto policy = make_policy<TestType>();
  Owner<TestType> buffer(count, home, policy);
  Hold hold(home);
  fill_async(buffer, original, home);
  const Graph graph(captured, [&] {
    const Owner<TestType> temporary = filled(marker, captured, policy);
    copy_async(temporary, buffer, captured);
  });
  graph.launch(captured);
  let_run(captured);
  hold.release();
  home.synchronize();
  CHECK(all_are(to_host(buffer, captured), marker));
  CHECK_FALSE(hold.timed_out());
}

}  // namespace gpubuf::test::lifetime
