// Whether the process is still one in which the library may call CUDA unasked.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <memory>
#include <new>

#include "base/scopes.hpp"

namespace gpubuf::detail {

enum class ProcessPhase : unsigned char { running, exiting, forked };

extern std::atomic<ProcessPhase> process_phase;

inline bool running() noexcept { return process_phase.load() == ProcessPhase::running; }
inline bool exiting() noexcept { return process_phase.load() == ProcessPhase::exiting; }

/// In a forked child any lock may be held by a thread that does not exist, so none may be taken.
inline bool forked() noexcept { return process_phase.load() == ProcessPhase::forked; }

/// Call once CUDA is up: exit handlers run in reverse, and ours must come before CUDA's.
void watch_process();

/// What exit finishes first, in this order, while the process still counts as running.
enum class ExitStep : unsigned char { file_writes, users_code, idle_devices };
void set_exit_step(ExitStep step, void (*finish)() noexcept) noexcept;

/// How far exit has come.
enum class ExitStage : unsigned char { none, destroying_statics, ending_cuda };
[[nodiscard]] ExitStage exit_stage() noexcept;

/// How long exit waits for the GPU or a library thread, which may be behind an endless kernel.
inline constexpr std::chrono::seconds exit_grace{2};

bool on_main_thread() noexcept;

/// Keeps dlclose from ever unloading the module that has this address, for code that runs later.
void keep_loaded(const void* code) noexcept;
/// The same for the module that made `owner`, which has the code that destroys it.
void keep_deleter_loaded(const std::shared_ptr<const void>& owner) noexcept;

/// For an error that only the end of the process caused. Thrown on another thread than the one that
/// is exiting, it would abort a program that is about to end well. So that thread first sleeps for
/// longer than exit takes, once: not for ever, since a static destructor may want to join it.
void give_way_to_exit() noexcept;

/// Marks a library thread as busy, so that exit gives it time to leave CUDA. Test running() after.
class BackgroundWork : Immovable {
public:
  BackgroundWork() noexcept;
  ~BackgroundWork();
};

/// A singleton that is never destroyed, for use from static destructors and detached threads. It is
/// made in place, so this throws only if its constructor does.
template <class T>
T& immortal() {
  alignas(T) static std::byte storage[sizeof(T)];
  static T* const instance = new (storage) T;
  return *instance;
}

}  // namespace gpubuf::detail
