// The code of docs/copies.md.
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <gpubuf/file.hpp>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/transfer.hpp>
#include <string>
#include <vector>

using namespace gpubuf;

namespace {

bool through_a_file(const std::filesystem::path& path, const Stream& stream) {
  const std::vector<float> values(1 << 20, 1.5f);
  const DeviceBuffer<float> x = to_device(values, stream);

  const File out = File::create(path);
  copy_sync(x, out.range(64, x.size_bytes()), stream);

  const File in = File::open(path);
  const FileRange part = in.range(64, in.size() - 64);
  DeviceBuffer<float> y = to_device<float>(part, stream);

  const bool is_equal = to_host(y, stream) == values;
  const auto show = [](std::size_t done, std::size_t total) {
    std::fprintf(stderr, "\r%zu%%", 100 * done / total);
  };
  copy_sync(part.with_io_mode(IoMode::direct).with_progress(show), y, stream);
  return is_equal && to_host(y, stream) == values;
}

bool without_blocking(const Stream& stream) {
  std::vector<float> input(1 << 20, 2.5f);
  std::vector<float> output(input.size());
  DeviceBuffer<float> x(input.size(), stream);

  start_copy(std::move(input), x, stream);  // owns the vector, so there is nothing to wait for
  const Transfer download = start_copy(x, output, stream);
  // ... other work on this thread, which leaves `output` alone ...
  download.wait();

  return output == std::vector<float>(x.size(), 2.5f);
}

}  // namespace

int main() {
  const Stream stream = Stream::create();
  const auto path = std::filesystem::temp_directory_path() / ("gpubuf-" + std::to_string(getpid()));
  const bool is_right = through_a_file(path, stream) && without_blocking(stream);
  std::filesystem::remove(path);
  std::puts(is_right ? "\nverified" : "\nwrong data");
  return is_right ? 0 : 1;
}
