#include "base/thread.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <csignal>
#include <utility>

#include "base/process.hpp"

namespace gpubuf::detail {

unsigned this_thread_priority() noexcept {
  const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
  if (policy == SCHED_IDLE) return 0;
  if (policy == SCHED_FIFO || policy == SCHED_RR) return priority_count - 1;
  return static_cast<unsigned>(PRIO_MAX - getpriority(PRIO_PROCESS, 0));
}

std::jthread start_thread(std::function<void()> body) noexcept {
  keep_loaded(reinterpret_cast<const void*>(&start_thread));  // a plug-in may link us statically
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  // A fault that is blocked kills the process without running its handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
    sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  std::jthread thread;
  try {
    thread = std::jthread(std::move(body));
  } catch (const std::exception&) {  // every caller can do without
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

}  // namespace gpubuf::detail
