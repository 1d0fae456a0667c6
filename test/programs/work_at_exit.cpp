// work_at_exit MODE [PATH]: returns from main while the library still has something to finish.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <gpubuf/gpubuf.hpp>
#include <gpubuf/transfer.hpp>
#include <string_view>
#include <thread>
#include <vector>

using namespace gpubuf;

namespace {

constexpr std::size_t bytes = 8 << 20;

std::atomic<bool> is_open{false};
std::atomic<bool> has_run{false};
SharedBuffer<char> in_static_storage;

void delay(const Stream& stream) {
  const auto sleep = [](void*) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    has_run = true;
  };
  cudaLaunchHostFunc(stream.get(), sleep, nullptr);
}

void hold_until_statics_end(const Stream& stream) {
  static const std::shared_ptr<void> opens(nullptr, [](void*) { is_open = true; });
  const auto wait = [](void*) {
    while (!is_open) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  cudaLaunchHostFunc(stream.get(), wait, nullptr);
}

/// Reads an upload back once exit has begun.
struct LateReader {
  explicit LateReader(const Stream& stream) : device(bytes, stream) {}
  LateReader(const LateReader&) = delete;
  LateReader& operator=(const LateReader&) = delete;
  ~LateReader() {
    if (to_host(device, device.stream()) == std::vector<char>(bytes, 7)) std::puts("arrived");
  }

  DeviceBuffer<char> device;
};

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  const Stream stream = Stream::create();
  auto device = to_device(std::vector<char>(bytes, 7), stream);
  if (mode.ends_with("write") && argc > 2) {
    mode == "write" ? delay(stream) : hold_until_statics_end(stream);
    start_copy(std::move(device), File::create(argv[2]).range(0, bytes), stream);
  } else if (mode == "upload") {
    static LateReader reader(stream);
    delay(stream);
    start_copy(std::vector<char>(bytes, 7), reader.device, stream);
  } else {
    const auto say = [](void*) { std::puts(has_run ? "released" : "released too early"); };
    in_static_storage = foreign(std::shared_ptr<void>(&device, say), device.data(), 1, stream);
    delay(stream);
    if (mode == "dropped_owner") in_static_storage.reset();
  }
}
