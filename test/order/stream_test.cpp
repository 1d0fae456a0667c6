#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <gpubuf/gpubuf.hpp>
#include <type_traits>

#include "support/data.hpp"
#include "support/hold.hpp"
#include "support/messages.hpp"
#include "support/runtime.hpp"

namespace gpubuf::test {
namespace {

struct ConvertingStream {
  operator cudaStream_t() const { return handle; }
  cudaStream_t handle;
};

static_assert(std::is_convertible_v<Stream&, cudaStream_t>);
static_assert(!std::is_convertible_v<Stream, cudaStream_t>);
static_assert(std::is_nothrow_default_constructible_v<Stream>);
static_assert(std::is_nothrow_move_constructible_v<Stream> && std::is_nothrow_swappable_v<Stream>);
static_assert(std::derived_from<OutOfMemory, std::bad_alloc>);
static_assert(std::is_nothrow_copy_constructible_v<OutOfMemory>);
static_assert(std::is_nothrow_copy_constructible_v<CudaError>);

TEST_CASE("a created stream has the device, the priority and the flag asked for") {
  const bool non_blocking = GENERATE(false, true);
  const Stream stream = Stream::create({.device = 0, .priority = -1, .non_blocking = non_blocking});
  unsigned flags = 0;
  int priority = 0;
  REQUIRE_CUDA(cudaStreamGetFlags(stream, &flags));
  REQUIRE_CUDA(cudaStreamGetPriority(stream, &priority));
  CHECK(flags == (non_blocking ? cudaStreamNonBlocking : cudaStreamDefault));
  CHECK(priority == -1);
  CHECK(stream.device() == 0);
}

TEST_CASE("a stream on a device that does not exist is refused, with the number") {
  CHECK_REFUSED(std::invalid_argument, Mentions(4321), Stream::create({.device = 4321}));
  CHECK_REFUSED(std::invalid_argument, Mentions(-7), Stream::create({.device = -7}));
  REQUIRE_CUDA(cudaGetLastError());
}

TEST_CASE("copies of a stream share it, and a move leaves the source empty") {
  Stream first = Stream::create();
  const cudaStream_t handle = first.get();
  const Stream copy = first;
  CHECK(copy == first);
  CHECK_FALSE(copy == Stream::create());

  Stream moved = std::move(first);
  CHECK(first.get() == nullptr);
  CHECK(moved.get() == handle);
  swap(first, moved);
  CHECK(first.get() == handle);

  first = Stream();
  REQUIRE_CUDA(cudaStreamSynchronize(copy));
}

TEST_CASE("a raw handle, or a class that holds one, converts to a stream that does not own it") {
  const RawStream raw;
  {
    const Stream from_handle = raw.get();
    const Stream from_get = raw;
    const Stream from_conversion = ConvertingStream{raw.get()};
    CHECK(from_handle.get() == raw.get());
    CHECK(from_get == from_handle);
    CHECK(from_conversion == from_handle);
    CHECK(from_handle.device() == 0);
  }
  REQUIRE_CUDA(cudaStreamSynchronize(raw.get()));
}

TEST_CASE("a stream wrapper need not be const, nor convert implicitly") {
  struct Explicit {
    cudaStream_t handle;
    explicit operator cudaStream_t() const { return handle; }
  };
  struct Lazy {
    cudaStream_t handle;
    cudaStream_t get() { return handle; }
  };
  const RawStream raw;
  Lazy lazy{raw.get()};
  CHECK(Stream(Explicit{raw.get()}) == Stream(raw));
  CHECK(Stream(lazy) == Stream(raw));
}

TEST_CASE("stream 0 and the two special handles name the default streams") {
  const cudaStream_t zero = nullptr;
  CHECK(Stream(zero) == Stream::legacy());
  CHECK(Stream(cudaStreamLegacy) == Stream::legacy());
  CHECK(Stream(cudaStreamPerThread) == Stream::per_thread());
  CHECK_FALSE(Stream::legacy() == Stream::per_thread());
}

TEST_CASE("a per-thread stream is bound to the thread that made it") {
  const Stream mine = Stream::per_thread();
  const auto equals_its_own = [&] { return mine == Stream::per_thread(); };
  CHECK(equals_its_own());
  CHECK_FALSE(std::async(std::launch::async, equals_its_own).get());
}

TEST_CASE("every kind of stream carries a round trip") {
  const RawStream raw;
  const RawStream blocking(cudaStreamDefault);
  const auto values = pattern(1000);
  for (const Stream& stream :
       {Stream::create(), Stream::adopt(RawStream().release()), Stream(raw), Stream(blocking),
        Stream::legacy(), Stream::per_thread(), Stream()}) {
    const auto buffer = to_device(values, stream);
    CHECK(same_bytes(to_host(buffer, stream), values));
    stream.record().synchronize();
    stream.synchronize();
    CHECK(stream.device() == 0);
  }
}

TEST_CASE("an empty event has always been reached") {
  const Event event;
  CHECK(event.ready());
  event.synchronize();
  const Stream stream = Stream::create();
  stream.wait(event);
  stream.synchronize();
}

TEST_CASE("an event is ready once the work before it is done, whatever comes after") {
  const Stream stream = Stream::create();
  Hold before(stream);
  const Event event = stream.record();
  const Event copy = event;
  const Hold after(stream);
  CHECK_FALSE(event.ready());
  CHECK(copy.get() == event.get());
  REQUIRE_CUDA(cudaGetLastError());

  before.release();
  event.synchronize();
  CHECK(copy.ready());
  REQUIRE_CUDA(cudaEventQuery(event.get()));
  CHECK_FALSE(after.timed_out());
}

TEST_CASE("waiting holds up the stream and not the host") {
  const Stream held = Stream::create();
  const Stream waiting = Stream::create();
  Hold hold(held);
  SECTION("for an event") { waiting.wait(held.record()); }
  SECTION("for a stream") { waiting.wait(held); }

  const Event after = waiting.record();
  CHECK_FALSE(after.ready());
  hold.release();
  CHECK(eventually([&] { return after.ready(); }));
  CHECK_FALSE(hold.timed_out());
}

TEST_CASE("a stream may wait for itself, and an event may outlive its stream") {
  Event event;
  {
    const Stream stream = Stream::create();
    stream.wait(stream);
    event = stream.record();
  }
  event.synchronize();
  CHECK(event.ready());
}

TEST_CASE("the library's errors carry their code, call and size") {
  const CudaError error(cudaErrorInvalidValue, "cudaMemcpyAsync", "12 bytes");
  CHECK(error.code() == cudaErrorInvalidValue);
  CHECK(std::string(error.call()) == "cudaMemcpyAsync");
  CHECK_THAT(error.what(), Mentions("cudaMemcpyAsync", "cudaErrorInvalidValue", "12 bytes"));

  const OutOfMemory out_of_memory(77, "no room");
  CHECK(out_of_memory.requested_bytes() == 77);
  CHECK_THAT(out_of_memory.what(), Mentions("no room"));
}

TEST_CASE("setting an error handler returns the one before it") {
  ErrorRecorder recorder;
  const ErrorHandler previous = set_error_handler({});
  REQUIRE(previous);
  previous(std::runtime_error("hello"));
  CHECK(recorder.take() == std::vector<std::string>{"hello"});
  CHECK_FALSE(set_error_handler(previous));
}

}  // namespace
}  // namespace gpubuf::test
