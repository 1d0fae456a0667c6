#include "base/process.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/bytes.hpp"

namespace gpubuf::detail {

std::atomic<ProcessPhase> process_phase{ProcessPhase::running};

namespace {

constexpr std::chrono::seconds longest_exit{5};

thread_local bool has_given_way = false;
std::atomic<int> busy_threads{0};
thread_local bool this_thread_is_busy = false;
std::array<std::atomic<void (*)() noexcept>, 3> exit_steps{};
std::atomic<ExitStage> stage_of_exit{ExitStage::none};

void await_busy_threads() {
  const auto deadline = std::chrono::steady_clock::now() + exit_grace;
  while (busy_threads.load() > int{this_thread_is_busy} &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void begin_exit() {
  has_given_way = true;
  if (!running()) return;
  for (const auto& step : exit_steps) {
    if (const auto finish = step.load()) finish();
  }
  process_phase.store(ProcessPhase::exiting);
  await_busy_threads();
  stage_of_exit.store(ExitStage::destroying_statics);
}

void end_exit() {
  begin_exit();
  stage_of_exit.store(ExitStage::ending_cuda);
  if (!forked()) await_busy_threads();
}

// exit() destroys the thread's own objects before any static one. An atexit handler alone would
// run too late for statics that were made after it was registered.
struct ExitSentinel {
  ~ExitSentinel() { begin_exit(); }
};

[[maybe_unused]] const bool sentinel_posted = [] {
  if (!on_main_thread()) return false;
  static thread_local const ExitSentinel sentinel;
  return true;
}();

}  // namespace

void watch_process() {
  [[maybe_unused]] static const bool registered = [] {
    pthread_atfork(nullptr, nullptr, [] { process_phase.store(ProcessPhase::forked); });
    return std::atexit(end_exit) == 0;
  }();
}

void set_exit_step(ExitStep step, void (*finish)() noexcept) noexcept {
  exit_steps[static_cast<std::size_t>(step)].store(finish, std::memory_order_relaxed);
}

ExitStage exit_stage() noexcept { return stage_of_exit.load(); }

bool on_main_thread() noexcept { return gettid() == getpid(); }

// For good, since a count would have a library thread run the module's destructors.
void keep_loaded(const void* code) noexcept {
  static thread_local std::array<const void*, 61> kept{};  // the search takes microseconds
  if (std::exchange(kept[to_address(code) % kept.size()], code) == code) return;
  Dl_info symbol{};
  void* module = nullptr;
  if (dladdr1(code, &symbol, &module, RTLD_DL_LINKMAP) == 0) return;
  const char* const name = static_cast<const link_map*>(module)->l_name;
  if (*name != '\0') dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);  // else the program
}

// In libstdc++ and libc++, a shared_ptr's second word points to its counts, and those begin with
// their table of virtual functions.
void keep_deleter_loaded(const std::shared_ptr<const void>& owner) noexcept {
  std::array<const void* const*, 2> words{};
  static_assert(sizeof words == sizeof owner);
  std::memcpy(words.data(), static_cast<const void*>(&owner), sizeof words);
  if (words[1] != nullptr) keep_loaded(*words[1]);
}

void give_way_to_exit() noexcept {
  if (exiting() && !std::exchange(has_given_way, true)) std::this_thread::sleep_for(longest_exit);
}

BackgroundWork::BackgroundWork() noexcept {
  this_thread_is_busy = true;
  ++busy_threads;
}

BackgroundWork::~BackgroundWork() {
  --busy_threads;
  this_thread_is_busy = false;
}

}  // namespace gpubuf::detail
