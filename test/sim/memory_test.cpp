#include <array>
#include <cstring>

#include "simulator_fixture.hpp"

using namespace simulator_test;

namespace {

constexpr std::size_t page = 2 * mib;

CUmemGenericAllocationHandle create_page() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, Simulator::device};
  CUmemGenericAllocationHandle handle = 0;
  REQUIRE_CUDA(DRIVER(cuMemCreate)(&handle, page, &properties, 0));
  return handle;
}

void grant(CUdeviceptr address, std::size_t bytes) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, Simulator::device},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  REQUIRE_CUDA(DRIVER(cuMemSetAccess)(address, bytes, &access, 1));
}

cudaError_t scale(float* x, std::size_t n, cudaStream_t stream) {
  return sim::launch(stream, "scale", {sim::writes(x, n * sizeof(float))}, [=] {
    auto* values = static_cast<float*>(sim::host_address(x));
    for (std::size_t i = 0; i < n; ++i) values[i] *= 2;
  });
}

}  // namespace

TEST_CASE_METHOD(Simulator, "a kernel's body reaches the device bytes that it lists", "[sim]") {
  std::array values{1.0F, 2.5F};
  auto* const memory = reinterpret_cast<float*>(device_memory(sizeof values));
  REQUIRE_CUDA(copy(memory, values.data(), sizeof values, a));
  REQUIRE_CUDA(scale(memory, values.size(), a));
  REQUIRE_CUDA(copy(values.data(), memory, sizeof values, a));
  CHECK(values == std::array{2.0F, 5.0F});
}

TEST_CASE_METHOD(Simulator, "fresh device memory holds junk, at any size", "[sim]") {
  auto* const huge = device_memory(12'000 * mib);
  REQUIRE_CUDA(cudaMemsetAsync(huge + 11'000 * mib, 7, 1, a));
  CHECK(read_byte(huge + 11'000 * mib, a) == 7);
  CHECK(read_byte(huge + 11'000 * mib + 1, a) == 0xcd);
  CHECK(read_byte(device_memory(1), a) == 0xcd);
}

TEST_CASE_METHOD(Simulator, "only a pinned source is read after the call", "[sim]") {
  auto* const memory = device_memory(8);
  int pageable = 1;
  int* const pinned = pinned_int(1);
  Hold hold(a);
  REQUIRE_CUDA(copy(memory, &pageable, 4, a));
  REQUIRE_CUDA(copy(memory + 4, pinned, 4, a));
  pageable = *pinned = 2;
  hold.release();
  std::array<int, 2> back{};
  REQUIRE_CUDA(copy(back.data(), memory, 8, a));
  CHECK(back == std::array{1, 2});
}

TEST_CASE_METHOD(Simulator, "a large pageable upload waits for its stream", "[sim]") {
  std::vector<char> source(2 * mib, 5);
  auto* const memory = device_memory(source.size());
  bool ran = false;
  REQUIRE_CUDA(sim::launch(a, "earlier", {}, [&] { ran = true; }));
  REQUIRE_CUDA(copy(memory, source.data(), source.size(), a));
  CHECK(ran);
  source.back() = 6;
  CHECK(read_byte(memory + source.size() - 1, a) == 5);
}

TEST_CASE_METHOD(Simulator, "cudaMemcpy may return before an upload has landed", "[sim]") {
  auto* const memory = device_memory(1);
  const char value = 9;
  REQUIRE_CUDA(cudaMemcpy(memory, &value, 1, cudaMemcpyHostToDevice));
  CHECK(read_byte(memory, a) == 0xcd);
  CHECK(read_byte(memory, cudaStreamLegacy) == 9);
}

TEST_CASE_METHOD(Simulator, "a 2D copy moves its rows and spares the gaps", "[sim]") {
  auto* const memory = device_memory(8);
  REQUIRE_CUDA(cudaMemsetAsync(memory, '.', 8, a));
  REQUIRE_CUDA(cudaMemcpy2DAsync(memory, 4, "ab_cd_", 3, 2, 2, cudaMemcpyHostToDevice, a));
  std::string back(8, ' ');
  REQUIRE_CUDA(copy(back.data(), memory, 8, a));
  CHECK(back == "ab..cd..");
  CHECK(cudaMemcpy2DAsync(memory, 1, "abcd", 2, 2, 2, cudaMemcpyDefault, a) ==
        cudaErrorInvalidPitchValue);
}

TEST_CASE_METHOD(Simulator, "overlap and a wrong direction are violations", "[sim]") {
  auto* const memory = device_memory(64);
  int host = 0;
  CHECK(copy(memory + 8, memory, 16, a) == cudaErrorInvalidValue);
  CHECK(cudaMemcpy(&host, memory, 4, cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
  CHECK(violations() == Kinds{Kind::invalid_copy, Kind::invalid_copy});
}

TEST_CASE_METHOD(Simulator, "a copy lies in one registration or in none", "[sim]") {
  std::vector<char> host(3 * 4096);
  auto* const memory = device_memory(host.size());
  REQUIRE_CUDA(cudaHostRegister(&host[4096], 4096, cudaHostRegisterDefault));
  REQUIRE_CUDA(cudaHostRegister(&host[8192], 4096, cudaHostRegisterDefault));
  CHECK(sim::usage(device).pinned_bytes == 8192);
  CHECK(cudaHostRegister(&host[0], 4097, 0) == cudaErrorHostMemoryAlreadyRegistered);
  CHECK(copy(memory, &host[0], 8192, a) == cudaErrorInvalidValue);
  CHECK(copy(memory, &host[4096], 8192, a) == cudaErrorInvalidValue);
  CHECK(copy(memory, &host[4096], 4096, a) == cudaSuccess);
  CHECK(cudaHostUnregister(&host[4097]) == cudaErrorHostMemoryNotRegistered);
  REQUIRE_CUDA(cudaHostUnregister(&host[4096]));
  REQUIRE_CUDA(cudaHostUnregister(&host[8192]));
  CHECK(sim::usage(device).pinned_bytes == 0);
}

#if CUDART_VERSION >= 13000
TEST_CASE_METHOD(Simulator, "a batch reads each source when its attribute says", "[sim]") {
  auto* const memory = device_memory(2);
  std::array<char, 2> host{1, 1};
  const std::array<void*, 2> to{memory, memory + 1};
  const std::array<const void*, 2> from{&host[0], &host[1]};
  std::array<std::size_t, 2> sizes{1, 1};
  std::array<std::size_t, 2> starts{0, 1};
  std::array<cudaMemcpyAttributes, 2> attributes{};
  const auto submit = [&](cudaStream_t stream) {
    return cudaMemcpyBatchAsync(to.data(), from.data(), sizes.data(), 2, attributes.data(),
                                starts.data(), 2, stream);
  };
  CHECK(submit(a) == cudaErrorInvalidValue);
  attributes[0].srcAccessOrder = cudaMemcpySrcAccessOrderDuringApiCall;
  attributes[1].srcAccessOrder = cudaMemcpySrcAccessOrderStream;
  CHECK(submit(cudaStreamLegacy) == cudaErrorInvalidValue);
  REQUIRE_CUDA(submit(a));
  host = {2, 2};
  CHECK(read_byte(memory, a) == 1);
  CHECK(read_byte(memory + 1, a) == 2);
}
#endif

TEST_CASE_METHOD(Simulator, "pointer queries tell the kinds of memory apart", "[sim]") {
  const auto type_of = [](const void* pointer) {
    cudaPointerAttributes attributes{};
    REQUIRE_CUDA(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type;
  };
  void* managed = nullptr;
  REQUIRE_CUDA(cudaMallocManaged(&managed, 64));
  auto* const memory = device_memory(64);
  CHECK(type_of(memory + 63) == cudaMemoryTypeDevice);
  CHECK(type_of(memory + 64) == cudaMemoryTypeUnregistered);
  CHECK(type_of(pinned_int(0)) == cudaMemoryTypeHost);
  CHECK(type_of(managed) == cudaMemoryTypeManaged);
  std::size_t size = 0;
  REQUIRE_CUDA(DRIVER(cuPointerGetAttribute)(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                             reinterpret_cast<CUdeviceptr>(memory + 8)));
  CHECK(size == 64);
}

TEST_CASE_METHOD(Simulator, "a driver pool keeps idle memory up to its threshold", "[sim]") {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  properties.maxSize = 8 * mib;
  cudaMemPool_t pool = nullptr;
  REQUIRE_CUDA(cudaMemPoolCreate(&pool, &properties));
  std::uint64_t threshold = 4 * mib;
  REQUIRE_CUDA(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  void* memory = nullptr;
  CHECK(cudaMallocFromPoolAsync(&memory, 9 * mib, pool, a) == cudaErrorMemoryAllocation);
  REQUIRE_CUDA(cudaMallocFromPoolAsync(&memory, 8 * mib, pool, a));
  REQUIRE_CUDA(cudaFreeAsync(memory, a));
  CHECK(sim::usage(device).device_bytes == 8 * mib);
  REQUIRE_CUDA(cudaStreamSynchronize(a));
  CHECK(sim::usage(device).device_bytes == 4 * mib);
  REQUIRE_CUDA(cudaMemPoolDestroy(pool));
  CHECK(sim::usage(device).device_bytes == 0);
}

TEST_CASE_METHOD(Simulator, "mapped pages act as one range, by the driver's rules", "[sim]") {
  constexpr std::size_t reserved = std::size_t{1} << 40;
  CUdeviceptr base = 0;
  REQUIRE_CUDA(DRIVER(cuMemAddressReserve)(&base, reserved, 0, 0, 0));
  CHECK(sim::usage(device).reserved_address_bytes == reserved);
  const std::array handles{create_page(), create_page()};
  REQUIRE_CUDA(DRIVER(cuMemMap)(base, page, 0, handles[0], 0));
  REQUIRE_CUDA(DRIVER(cuMemMap)(base + page, page, 0, handles[1], 0));
  auto* const seam = reinterpret_cast<std::byte*>(base + page);
  CHECK(cudaMemsetAsync(seam, 0, 1, a) == cudaErrorInvalidValue);
  CHECK(violations() == Kinds{Kind::out_of_bounds});
  grant(base, 2 * page);

  SECTION("a fill, a kernel and a copy cross the seam") {
    REQUIRE_CUDA(DRIVER(cuMemsetD16Async)(base + page - 4, 0x2e2e, 4, a));
    REQUIRE_CUDA(sim::launch(a, "writer", {sim::writes(seam - 3, 6)},
                             [=] { std::memcpy(sim::host_address(seam - 2), "seam", 4); }));
    std::string back(8, ' ');
    REQUIRE_CUDA(copy(back.data(), seam - 4, 8, a));
    CHECK(back == "..seam..");
  }
  SECTION("a page keeps its bytes when it is mapped elsewhere") {
    REQUIRE_CUDA(cudaMemsetAsync(seam, 42, 1, a));
    REQUIRE_CUDA(DRIVER(cuMemMap)(base + 4 * page, page, 0, handles[1], 0));
    grant(base + 4 * page, page);
    CHECK(read_byte(seam + 3 * page, a) == 42);
    REQUIRE_CUDA(DRIVER(cuMemUnmap)(base + 4 * page, page));
  }
  SECTION("unmapping does not wait") {
    REQUIRE_CUDA(cudaMemsetAsync(seam, 0, 1, a));
    REQUIRE_CUDA(DRIVER(cuMemUnmap)(base + page, page));
    CHECK(violations() == Kinds{Kind::unordered_access});
    REQUIRE_CUDA(DRIVER(cuMemMap)(base + page, page, 0, handles[1], 0));
  }

  for (const auto handle : handles) REQUIRE_CUDA(DRIVER(cuMemRelease)(handle));
  CHECK(sim::usage(device).device_bytes == 2 * page);
  CHECK(DRIVER(cuMemAddressFree)(base, reserved) == CUDA_ERROR_INVALID_VALUE);
  REQUIRE_CUDA(DRIVER(cuMemUnmap)(base, 2 * page));
  REQUIRE_CUDA(DRIVER(cuMemAddressFree)(base, reserved));
  CHECK(sim::usage(device) == sim::Usage{.live_streams = 2, .live_events = 1});
}

TEST_CASE_METHOD(Simulator, "address space that was given back can be reserved again", "[sim]") {
  constexpr std::size_t bytes = std::size_t{1} << 44;
  CUdeviceptr kept = 0;
  REQUIRE_CUDA(DRIVER(cuMemAddressReserve)(&kept, bytes, 0, 0, 0));
  for (int round = 0; round < 40; ++round) {
    CUdeviceptr base = 0;
    REQUIRE_CUDA(DRIVER(cuMemAddressReserve)(&base, bytes, 0, 0, 0));
    REQUIRE((base + bytes <= kept || kept + bytes <= base));
    REQUIRE_CUDA(DRIVER(cuMemAddressFree)(base, bytes));
  }
  REQUIRE_CUDA(DRIVER(cuMemAddressFree)(kept, bytes));
}
