// Reads a file into pinned memory, moves it through device buffers and back, and verifies it.
#include <chrono>
#include <cinttypes>
#include <concepts>
#include <cstdio>
#include <cstring>
#include <gpubuf/gpubuf.hpp>
#include <random>
#include <string>
#include <vector>

#include "checksum.hpp"
#include "read_file.hpp"

using namespace gpubuf;

namespace {

constexpr const char* usage =
    "usage: load_file [FILE]\n"
    "Copies FILE to the GPU and back, and verifies it. FILE may be a pipe, or - for standard\n"
    "input. With none, a temporary file of random bytes is used.\n";

File make_sample() {
  std::vector<std::uint64_t> words(4 << 20);
  std::mt19937_64 random;
  for (std::uint64_t& word : words) word = random();
  File file(std::tmpfile());
  if (!file ||
      std::fwrite(words.data(), sizeof(words[0]), words.size(), file.get()) != words.size() ||
      std::fseek(file.get(), 0, SEEK_SET) != 0) {
    throw_errno("making a sample file");
  }
  return file;
}

PinnedVector<std::byte> load(const char* path) {
  if (path == nullptr) return read_file(make_sample().get(), "the sample file");
  if (std::strcmp(path, "-") == 0) return read_file(stdin, "standard input");
  const File file(std::fopen(path, "rb"));
  if (!file) throw_errno(path);
  return read_file(file.get(), path);
}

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

void round_trip(const PinnedVector<std::byte>& file) {
  const Stream stream = Stream::create();

  DeviceBuffer<std::byte> uploaded;
  step("upload into a Pooled buffer", stream, [&] { uploaded = to_device(file, stream); });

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

  if (back != file) throw std::runtime_error("the bytes that came back differ from the file");
  if (checksum != checksum_on_host(file.data(), file.size())) {
    throw std::runtime_error("the kernel's checksum differs from the host's");
  }
  std::printf("Verified: %zu bytes, checksum %016" PRIx64 "\n", file.size(), checksum);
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
    const PinnedVector<std::byte> file = load(path);
    if (on_simulator()) std::puts("Running on the simulator, not on a GPU, so nothing is timed.");
    std::printf("Read %s into pinned memory.%s\n", path != nullptr ? path : "a sample file",
                on_simulator() ? "" : " Times are of first calls, with their set-up.");
    round_trip(file);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "load_file: %s\n", error.what());
    return 1;
  }
}
