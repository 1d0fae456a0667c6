#include <catch2/catch_test_macros.hpp>

#if __has_include(<dlpack/dlpack.h>)

#include <atomic>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <gpubuf/dlpack.hpp>
#include <gpubuf/gpubuf.hpp>
#include <vector>

#include "support/errors.hpp"
#include "support/hold.hpp"

namespace gpubuf::test {
namespace {

/// Another library's 2 x 3 tensor, at the start of eight ints.
struct Producer {
  Producer() {
    managed.version = {1, 0};
    managed.manager_ctx = &deletions;
    managed.deleter = [](DLManagedTensorVersioned* self) {
      ++*static_cast<std::atomic<int>*>(self->manager_ctx);
    };
    tensor = {memory.data(), {kDLCUDA, 0}, 2, {kDLInt, 32, 1}, shape, strides, 0};
  }
  ~Producer() { drain(); }

  Stream stream = Stream::create();
  DeviceBuffer<int> memory = to_device(std::vector{0, 1, 2, 3, 4, 5, 6, 7}, stream);
  std::int64_t shape[2] = {2, 3};
  std::int64_t strides[2] = {3, 1};
  std::atomic<int> deletions = 0;
  DLManagedTensorVersioned managed{};
  DLTensor& tensor = managed.dl_tensor;
};

}  // namespace

TEST_CASE_METHOD(Producer, "any contiguous tensor is imported with no copy") {
  std::vector expected{0, 1, 2, 3, 4, 5};
  SECTION("plain") {}
  SECTION("null strides") { tensor.strides = nullptr; }
  SECTION("a null deleter") { managed.deleter = nullptr; }
  SECTION("a later minor version") { managed.version.minor = 99; }
  SECTION("a byte offset") {
    tensor.byte_offset = 8;
    expected = {2, 3, 4, 5, 6, 7};
  }
  SECTION("any stride on an axis of one element") {
    shape[0] = 1;
    strides[0] = 77;
    expected = {0, 1, 2};
  }
  SECTION("a scalar") {
    tensor.ndim = 0;
    tensor.shape = tensor.strides = nullptr;
    expected = {0};
  }
  SECTION("no elements") {
    tensor.data = nullptr;
    shape[1] = 0;
    expected = {};
  }

  SharedBuffer<int> buffer = from_dlpack<int>(&managed, stream);
  CHECK(buffer.data() == (expected.empty() ? nullptr : memory.data() + expected[0]));
  CHECK(to_host(buffer, stream) == expected);
  buffer.reset();
  drain();
  CHECK(deletions == (managed.deleter != nullptr ? 1 : 0));
}

TEST_CASE_METHOD(Producer, "an unsuitable tensor is refused, and stays the caller's") {
  const auto check_refused = [&](const char* cause) {
    CHECK_THAT(
        message_of<std::invalid_argument>([&] { return from_dlpack<int>(&managed, stream); }),
        Catch::Matchers::ContainsSubstring(cause));
    drain();
    CHECK(deletions == 0);
  };
  SECTION("gapped strides") {
    strides[0] = 4;
    check_refused("strides (4, 1), not (3, 1)");
  }
  SECTION("a wrong type") {
    tensor.dtype.code = kDLFloat;
    check_refused("holds float32, not int32");
  }
  SECTION("lanes") {
    tensor.dtype.lanes = 2;
    check_refused("holds int32x2, not int32");
  }
  SECTION("a read-only flag") {
    managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
    check_refused("read-only");
  }
  SECTION("host memory") {
    tensor.device.device_type = kDLCPU;
    check_refused("not on a CUDA device");
  }
  SECTION("another major version") {
    managed.version.major = 2;
    check_refused("version 2");
  }
  SECTION("a negative extent") {
    shape[0] = -2;
    check_refused("negative");
  }
  SECTION("no shape") {
    tensor.shape = nullptr;
    check_refused("no shape");
  }
  SECTION("no data") {
    tensor.data = nullptr;
    check_refused("null");
  }
  SECTION("a misaligned offset") {
    tensor.byte_offset = 2;
    check_refused("align");
  }
}

TEST_CASE_METHOD(Producer, "a read-only tensor is imported as const") {
  managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  CHECK(read_value(from_dlpack<const int>(&managed, stream), 5, stream) == 5);
}

TEST_CASE_METHOD(Producer, "a null tensor, and one too large to count, are refused") {
  CHECK_THROWS_AS(from_dlpack<int>(nullptr, stream), std::invalid_argument);
  tensor.strides = nullptr;
  shape[0] = shape[1] = 1LL << 31;
  CHECK_THROWS_AS(from_dlpack<int>(&managed, stream), std::length_error);
  shape[0] = 1LL << 40;
  CHECK_THROWS_AS(from_dlpack<int>(&managed, stream), std::length_error);
}

TEST_CASE_METHOD(Producer, "the deleter waits for the last copy and for the work on it") {
  const Stream other = Stream::create();
  PinnedVector<int> read(2);
  SharedBuffer<int> slice = from_dlpack<int>(&managed, stream).slice(4);
  drain();
  CHECK(deletions == 0);

  Hold hold(other);
  copy_async(slice, read, other);
  slice.reset();
  stream.synchronize();
  CHECK(deletions == 0);
  hold.release();
  drain();
  CHECK(deletions == 1);
  CHECK(read == PinnedVector<int>{4, 5});
}

}  // namespace gpubuf::test

#else

TEST_CASE("tensors are imported through DLPack") { SKIP("DLPack is not installed"); }

#endif
