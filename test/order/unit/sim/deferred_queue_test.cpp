#include "order/deferred_queue.hpp"

#include <catch2/catch_test_macros.hpp>
#include <gpubuf/sim.hpp>

#include "base/process.hpp"
#include "order/active_stream.hpp"
#include "support/errors.hpp"
#include "support/hold.hpp"
#include "support/runtime.hpp"

namespace gpubuf::detail {
namespace {

using test::eventually;

struct PromptQueue : DeferredQueue {
  PromptQueue() : DeferredQueue(JobKind::prompt) {}
};

FencePtr fence_on(const Stream& stream) { return StreamScope(stream).stream().record(); }

struct Queue {
  void add(std::vector<FencePtr> fences, std::uint64_t serial = 1) {
    queue.add(
        {std::move(fences), {}}, [count = runs] { ++*count; }, serial);
  }

  DeferredQueue& queue = immortal<PromptQueue>();
  std::shared_ptr<std::atomic<int>> runs = std::make_shared<std::atomic<int>>();
  Stream held = Stream::create();
  Stream free = Stream::create();
};

TEST_CASE_METHOD(Queue, "a job runs once all its fences are reached, and holds up no other") {
  test::Hold hold(held);
  add({fence_on(free), fence_on(held)}, 2);
  add({fence_on(held), fence_on(free)}, 2);
  add({fence_on(free)}, 1);
  CHECK(eventually([&] { return *runs == 1; }));
  CHECK_FALSE(queue.drain(1).any);
  CHECK(queue.drain(2).waits_for_gpu);
  CHECK(queue.hurry());
  hold.release();
  CHECK(eventually([&] { return *runs == 3; }));
}

TEST_CASE_METHOD(Queue, "a job behind a graph costs no call until the graph is gone") {
  const auto graph = std::make_shared<Fence>(Fence::Kind::graph, Context::of(0));
  add({graph, fence_on(free)});
  const DeferredQueue::Remaining remaining = queue.drain(1);
  CHECK((remaining.any && !remaining.waits_for_gpu));
  const auto calls = sim::this_thread_call_count();
  static_cast<void>(queue.drain(1));
  CHECK(sim::this_thread_call_count() == calls);

  graph->signal();
  queue.graph_is_gone(*graph);
  CHECK(eventually([&] { return *runs == 1; }));
}

TEST_CASE_METHOD(Queue, "a pass asks about one event of a stream, however many jobs wait for it") {
  test::Hold hold(held);
  const auto calls_of_a_pass = [&](int jobs) {
    for (int i = 0; i < jobs; ++i) add({fence_on(held)});
    static_cast<void>(queue.drain(1));
    const auto calls = sim::this_thread_call_count();
    static_cast<void>(queue.drain(1));
    return sim::this_thread_call_count() - calls;
  };
  const auto with_few = calls_of_a_pass(9);
  CHECK(calls_of_a_pass(891) == with_few);
  hold.release();
  CHECK(eventually([&] { return *runs == 900; }));
}

TEST_CASE_METHOD(Queue, "a job that throws is reported and tried once more") {
  test::ErrorRecorder errors;
  queue.add(
      {}, [count = runs] { throw std::runtime_error(std::to_string(++*count)); }, 1);
  CHECK_FALSE(queue.drain(1).any);
  CHECK(*runs == 2);
  CHECK(errors.take() == std::vector<std::string>{"1"});
}

}  // namespace
}  // namespace gpubuf::detail
