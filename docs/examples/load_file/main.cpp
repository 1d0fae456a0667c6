// Reads a file into device memory, moves it through device buffers and back, and verifies it.
#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <concepts>
#include <cstdio>
#include <cstring>
#include <gpubuf/file.hpp>
#include <gpubuf/gpubuf.hpp>
#include <span>
#include <string>
#include <vector>

#include "checksum.hpp"
#include "input.hpp"

using namespace gpubuf;

namespace {

constexpr const char* usage =
    "usage: load_file [FILE]\n"
    "Copies FILE to the GPU and back, and verifies it. FILE may be a pipe, or - for standard\n"
    "input. With none, a temporary file of random bytes is used.\n";

template <std::invocable Work>
void step(const char* name, const Stream& stream, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  stream.synchronize();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  if (on_simulator()) {
    std::printf("  %s\n", name);
  } else {
    std::printf("  %-44s %9.2f ms\n", name, time.count());
  }
}

bool holds(const File& file, std::span<const std::byte> bytes) {
  std::vector<std::byte> part;
  for (std::size_t at = 0; at < bytes.size(); at += part.size()) {
    part.resize(std::min<std::size_t>(bytes.size() - at, 1 << 20));
    file.read(at, part);
    if (std::memcmp(part.data(), &bytes[at], part.size()) != 0) return false;
  }
  return true;
}

void round_trip(const File& file) {
  const Stream stream = Stream::create();

  DeviceBuffer<std::byte> uploaded;
  step("read the file into a Pooled buffer", stream,
       [&] { uploaded = to_device(file.range(), stream); });

  SharedBuffer<std::byte> shared;
  step("copy into a MallocAsync buffer, and share it", stream, [&] {
    DeviceBuffer<std::byte, Owning, MallocAsync> copy(uploaded.size(), stream);
    copy_async(uploaded, copy, stream);
    uploaded.reset();  // safe with the copy still queued
    shared = std::move(copy).share();
  });

  std::uint64_t checksum = 0;
  step("checksum in a kernel", stream, [&] {
    DeviceBuffer<std::uint64_t> sum(1, stream);
    fill_async(sum, 0, stream);
    const cudaError_t launched = add_checksum(shared, sum.device_pointer(), stream);
    if (launched != cudaSuccess) throw CudaError(launched, "add_checksum");
    checksum = read_value(sum, 0, stream);
  });

  HostVector<std::byte> back;
  step("download into ordinary memory", stream, [&] { back = to_host(shared, stream); });

  if (!holds(file, back)) throw std::runtime_error("the bytes that came back differ from the file");
  if (checksum != checksum_on_host(back.data(), back.size())) {
    throw std::runtime_error("the kernel's checksum differs from the host's");
  }
  std::printf("Verified: %zu bytes, checksum %016" PRIx64 "\n", back.size(), checksum);
}

}  // namespace

int main(int argc, char** argv) {
  const char* const path = argc > 1 ? argv[1] : nullptr;
  if (argc == 2 && (std::strcmp(path, "--help") == 0 || std::strcmp(path, "-h") == 0)) {
    std::fputs(usage, stdout);
    return 0;
  }
  if (argc > 2) {
    std::fputs(usage, stderr);
    return 2;
  }

  try {
    const File file = path != nullptr ? open_input(path) : make_sample();
    if (on_simulator()) std::puts("Running on the simulator, not on a GPU, so nothing is timed.");
    std::printf("Opened %s.%s\n", path != nullptr ? path : "a sample file",
                on_simulator() ? "" : " Times are of first calls, with their set-up.");
    round_trip(file);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "load_file: %s\n", error.what());
    return 1;
  }
}
