#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <gpubuf/gpubuf.hpp>

#include "lifetime/process.hpp"
#include "observe/helpers.hpp"
#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/messages.hpp"
#include "support/policies.hpp"

namespace gpubuf::test {
namespace {

using Bytes = std::vector<unsigned char>;

std::string output_with(const std::string& words, const std::string& argument = "") {
  return lifetime::complaints_of("env GPUBUF_DEBUG='" + words + "' " +
                                 lifetime::program("debug_exit") + " " + argument);
}

}  // namespace

TEST_CASE("debugging words are read in any order, and an unknown one lists the known") {
  CHECK(parse_debug_options("") == DebugOptions{});
  CHECK(parse_debug_options(" log, ,poison,") == DebugOptions{.poison = true, .log = true});
  CHECK(parse_debug_options("trace=a b,leaks,streams") ==
        DebugOptions{.streams = true, .leaks = true, .trace = "a b"});
  CHECK_REFUSED(std::invalid_argument,
                Mentions("\"leak\"", "poison, streams, leaks, log, trace=FILE"),
                parse_debug_options("log,leak"));
  CHECK_THROWS_AS(parse_debug_options("trace="), std::invalid_argument);
  CHECK(parse_debug_options("snapshot=a.html,history") ==
        DebugOptions{.history = true, .snapshot = "a.html"});
  CHECK_REFUSED(std::invalid_argument, Mentions("history, snapshot=FILE"),
                parse_debug_options("snapshot="));
}

TEST_CASE("a trace that cannot be created changes no setting") {
  const Debugging debugging({.streams = true});
  const ScratchPath absent(".trace");
  CHECK_REFUSED(std::invalid_argument, Mentions(absent.path, "No such file"),
                set_debug({.poison = true, .trace = absent.path + "/file"}));
  CHECK(debug_options() == DebugOptions{.streams = true});
}

TEMPLATE_LIST_TEST_CASE("poison fills new device memory, and nothing that holds values", "",
                        AllPolicies) {
  const Debugging debugging({.poison = true});
  const Stream stream = Stream::create();
  DeviceBuffer<unsigned char, Owning, TestType> x(2, stream);
  CHECK(to_host(x, stream) == Bytes{poison_new, poison_new});
  fill_async(x, 1, stream);
  x.resize(3);
  CHECK(to_host(x, stream) == Bytes{1, 1, poison_new});
  if constexpr (requires { x.release(); }) {
    const TestType policy = x.policy();
    x = decltype(x)::adopt(x.release(), 3, stream, policy);
    CHECK(to_host(x, stream) == Bytes{1, 1, poison_new});
  }
}

TEST_CASE("poison spares what the host writes to a new managed buffer, and what importers read") {
  const Debugging debugging({.poison = true});
  const Stream stream = Stream::create();
  DeviceBuffer<unsigned char, Owning, Managed> managed(2, stream);
  std::ranges::fill(host_span(managed), 7);
  CHECK(to_host(managed, stream) == Bytes{7, 7});

  auto exported = to_device(Bytes{7, 7}, stream, Shareable());
  stream.synchronize();
  const auto imported = import_memory<unsigned char>(export_memory(exported), stream);
  exported.reset();
  CHECK(to_host(imported, stream) == Bytes{7, 7});
}

TEST_CASE("poison fills a freed block, after the work on other streams") {
  const Debugging debugging({.poison = true});
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  const DevicePool pool;
  const DeviceBuffer<char> keeps_the_page(1, home, pool);
  PinnedVector<unsigned char> read(1000);
  auto x = to_device(Bytes(1000, 7), home, pool);
  const auto stale = borrow(x.data(), x.size());

  Hold hold(other);
  copy_async(x, read, other);
  x.reset();
  hold.release();
  other.synchronize();
  CHECK(same_bytes(read, Bytes(1000, 7)));
  // compute-sanitizer, which picks slabs, would rightly report this read.
  if (pool.backing() != Backing::slabs) CHECK(to_host(stale, home) == Bytes(1000, poison_freed));
}

TEST_CASE("poison fills new pinned memory, and spares a freed block's pending upload") {
  const Debugging debugging({.poison = true});
  const Stream stream = Stream::create();
  CHECK(same_bytes(PinnedBuffer<unsigned char>::uninitialized(10), Bytes(10, poison_new)));

  DeviceBuffer<unsigned char> x(1000, stream);
  auto source = PinnedBuffer<unsigned char>::from(Bytes(1000, 7));
  Hold hold(stream);
  copy_async(source, x, stream);
  source.reset();
  hold.release();
  CHECK(to_host(x, stream) == Bytes(1000, 7));
}

TEMPLATE_LIST_TEST_CASE("poison spoils no capture", "", NonBlockingPolicies) {
  const Debugging debugging({.poison = true});
  ErrorRecorder errors;
  const Stream stream = Stream::create();
  DeviceBuffer<int> result(4, stream);
  const Graph graph(stream, [&] {
    DeviceBuffer<int, Owning, TestType> temporary(4, stream);
    fill_async(temporary, 7, stream);
    copy_async(temporary, result, stream);
  });
  graph.launch(stream);
  CHECK(to_host(result, stream) == std::vector(4, 7));
  CHECK(errors.take().empty());
}

TEST_CASE("streams reports a call away from home, and only while it is on") {
  ErrorRecorder errors;
  const Stream home = Stream::create();
  const Stream other = Stream::create();
  DeviceBuffer<int> x(25, home);
  {
    const Debugging debugging({.streams = true});
    fill_async(x, 1, home);
    CHECK(errors.take().empty());
    fill_async(x.subview(5), 1, other);
    const auto messages = errors.take();
    REQUIRE(messages.size() == 1);
    CHECK_THAT(messages[0], Mentions("100 bytes", "home"));
  }
  const Debugging debugging({});
  fill_async(x, 1, other);
  CHECK(errors.take().empty());
}

TEMPLATE_LIST_TEST_CASE("the leak report has the live blocks made since it was turned on", "",
                        AllPolicies) {
  using Buffer = DeviceBuffer<char, Owning, TestType>;
  const Stream stream = Stream::create();
  const Debugging off({});
  Buffer earlier(1, stream);
  const Debugging debugging({.leaks = true});
  Buffer(10, stream).reset();
  Buffer kept(100, stream);
  earlier.reset();
  CHECK_THAT(leak_report(), Mentions("100 bytes still live in 1 block\n", "allocation 2: 100"));
  kept.reset();
  CHECK(leak_report() == "");
}

TEMPLATE_LIST_TEST_CASE("the leak report gives labels, on one line each", "", AllPolicies) {
  const Debugging off({});
  const Debugging debugging({.leaks = true});
  const MemoryScope scope("step");
  const Label label("a\nb");
  const DeviceBuffer<char, Owning, TestType> kept(100, Stream::create());
  CHECK_THAT(leak_report(), Mentions("device 0) for \"step/a\\u000ab\"\n"));
}

TEST_CASE("the list at exit names lost blocks, and no buffer with static storage") {
  lifetime::require_child_processes();
  CHECK(output_with("leaks,poison") == "");
  CHECK_THAT(output_with("leaks", "leak"),
             Mentions("1234 bytes still live in 2 blocks", "allocation 5: 1000 bytes",
                      "(pool, device 0)", "allocation 6: 234 bytes", "(pinned, host)"));
}

TEST_CASE("log prints a line for each allocation and free") {
  lifetime::require_child_processes();
  const std::string output = output_with("log");
  CHECK(std::ranges::count(output, '\n') == 8);
  for (const char* size : {"100 bytes", "200 bytes", "300 bytes", "400 bytes"}) {
    CHECK_THAT(output, Mentions(std::string("allocate ") + size, std::string("free ") + size));
  }
  // The label has ended by the time of the free.
  CHECK_THAT(output, Mentions("(pinned, host) for \"inputs\"\ngpubuf: allocate 400",
                              "(pinned, host) for \"inputs\"\ngpubuf: free 200"));
}

TEST_CASE("what is wrong in GPUBUF_DEBUG is reported, and the rest applies") {
  lifetime::require_child_processes();
  const ScratchPath absent(".trace");
  CHECK_THAT(
      output_with("posion,leaks,trace=" + absent.path + "/file", "leak"),
      Mentions("GPUBUF_DEBUG", "\"posion\"", "poison, streams", "cannot write", "still live"));
}

TEST_CASE("a trace has the device blocks made while it runs, and reuses slots") {
  const Stream stream = Stream::create();
  const ScratchPath file(".trace");
  DeviceBuffer<char> earlier(1, stream);
  {
    const Debugging debugging({.trace = file.path});
    DeviceBuffer<char> a(10, stream);
    const DeviceBuffer<char, Owning, MallocAsync> b(20, stream);
    const PinnedVector<char> pinned(99);
    earlier.reset();
    a.reset();
    set_debug({.poison = true, .trace = file.path});
    const DeviceBuffer<char> c(30, stream);
    const DeviceBuffer<char> d(40, stream);
  }
  const DeviceBuffer<char> later(2, stream);
  CHECK(file.text() ==
        "# gpubuf-trace 2\na 0 10 0\na 1 20 0\nf 0\na 0 30 0\na 2 40 0\nf 2\nf 0\nf 1\n");
}

TEST_CASE("a trace numbers streams as they appear, and tells a new one from one that has ended") {
  const Stream first = Stream::create();
  const ScratchPath file(".trace");
  {
    const Debugging debugging({.trace = file.path});
    DeviceBuffer<char>(1, first).reset();
    DeviceBuffer<char>(2, Stream::create()).reset();
    DeviceBuffer<char, Owning, MallocAsync>(3, Stream::create()).reset();
    DeviceBuffer<char>(4, first.get()).reset();
  }
  CHECK(file.text() ==
        "# gpubuf-trace 2\na 0 1 0\nf 0\na 0 2 1\nf 0\na 0 3 2\nf 0\na 0 4 0\nf 0\n");
}

}  // namespace gpubuf::test
