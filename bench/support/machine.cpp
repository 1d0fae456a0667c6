#include "support/machine.hpp"

#include <cuda_runtime_api.h>
#include <fmt/format.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <gpubuf/version.hpp>
#include <stdexcept>
#include <thread>

#include "support/cuda.hpp"

namespace bench {
namespace {

cpu_set_t affinity() {
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof(mask), &mask);
  return mask;
}

void move_all_threads(const cpu_set_t& mask) {
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    sched_setaffinity(std::stoi(task.path().filename()), sizeof(mask), &mask);
  }
}

std::string driver_release() {
  std::ifstream file("/proc/driver/nvidia/version");
  for (std::string word; file >> word;) {
    if (word.find('.') != word.npos && word.find_first_not_of("0123456789.") == word.npos) {
      return word;
    }
  }
  return "unknown";
}

std::string cuda_version(cudaError_t (*query)(int*)) {
  int version = 0;
  check(query(&version), "asking for CUDA's version");
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace

Machine describe_machine() {
  check(cudaSetDevice(0), "the benchmark needs a GPU");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "cudaGetDeviceProperties");
  const cpu_set_t mask = affinity();
  return {properties.name,
          driver_release(),
          cuda_version(cudaDriverGetVersion),
          cuda_version(cudaRuntimeGetVersion),
          fmt::format("{}.{}.{}", GPUBUF_VERSION_MAJOR, GPUBUF_VERSION_MINOR, GPUBUF_VERSION_PATCH),
          static_cast<unsigned>(CPU_COUNT(&mask))};
}

CoreLimit::CoreLimit(unsigned cores) : cores_(cores) {
  if (cores == 0) return;
  before_ = affinity();
  std::vector<std::size_t> allowed;
  for (std::size_t cpu = CPU_SETSIZE; cpu-- > 0;) {
    if (CPU_ISSET(cpu, &before_)) allowed.push_back(cpu);
  }
  // The first CPU takes interrupts, and neighbours are often two threads of one core.
  const std::size_t step = allowed.size() >= 2 * std::size_t{cores} ? 2 : 1;
  cpu_set_t mask{};
  for (std::size_t i = 0; i < cores && i < allowed.size(); ++i) CPU_SET(allowed[i * step], &mask);
  // Threads that still spin for the last contender must not take these cores from the next.
  std::this_thread::sleep_for(std::chrono::microseconds(300));
  if (sched_setaffinity(0, sizeof(mask), &mask) != 0) {
    throw std::runtime_error("the system refuses to set the affinity mask");
  }
  move_all_threads(mask);
}

CoreLimit::~CoreLimit() {
  if (cores_ == 0) return;
  sched_setaffinity(0, sizeof(before_), &before_);
  move_all_threads(before_);
}

}  // namespace bench
