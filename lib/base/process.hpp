// Whether the process is still one in which the library may call CUDA unasked.
#pragma once

#include <atomic>

namespace gpubuf::detail {

enum class ProcessPhase : unsigned char { running, exiting, forked };

extern std::atomic<ProcessPhase> process_phase;

inline bool running() noexcept { return process_phase.load() == ProcessPhase::running; }
inline bool exiting() noexcept { return process_phase.load() == ProcessPhase::exiting; }

/// In a forked child any lock may be held by a thread that does not exist, so none may be taken.
inline bool forked() noexcept { return process_phase.load() == ProcessPhase::forked; }

/// Call once CUDA is up: exit handlers run in reverse, and ours must come before CUDA's.
void watch_process();

bool on_main_thread() noexcept;

/// Marks a library thread as busy, so that exit gives it time to leave CUDA. Test running() after.
class BackgroundWork {
public:
  BackgroundWork() noexcept;
  BackgroundWork(const BackgroundWork&) = delete;
  BackgroundWork& operator=(const BackgroundWork&) = delete;
  ~BackgroundWork();
};

/// A singleton that is never destroyed, for use from static destructors and detached threads.
template <class T>
requires requires { new T; }
T& immortal() {
  static T* const instance = new T;
  return *instance;
}

}  // namespace gpubuf::detail
