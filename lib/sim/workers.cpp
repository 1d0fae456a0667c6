#include "sim/workers.hpp"

#include <deque>
#include <thread>

#include "sim/call.hpp"

namespace gpubuf::sim::detail {
namespace {

struct Job {
  std::function<void()> task;
  std::function<void()> finished;
};

struct Workers {
  std::deque<Job> jobs;
  std::condition_variable posted;
  std::size_t spare = 0;  // threads that are not inside a task
};

void work();

// Threads are added one at a time, so a burst of short jobs does not get a thread each.
void keep_one_spare(Workers& workers) {
  if (workers.jobs.empty() || workers.spare > 0) return;
  std::thread(work).detach();
  ++workers.spare;
}

void work() {
  auto& workers = immortal<Workers>();
  for (;;) {
    Job job;
    {
      const Lock lock;
      while (workers.jobs.empty()) sleep_on(workers.posted);
      job = std::move(workers.jobs.front());
      workers.jobs.pop_front();
      --workers.spare;
      keep_one_spare(workers);
    }
    this_thread().in_host_function = true;
    job.task();
    this_thread().in_host_function = false;

    const Lock lock;
    ++workers.spare;
    if (job.finished) job.finished();
    job = {};
  }
}

}  // namespace

void run_on_worker(std::function<void()> task, std::function<void()> finished) {
  auto& workers = immortal<Workers>();
  workers.jobs.push_back({std::move(task), std::move(finished)});
  keep_one_spare(workers);
  workers.posted.notify_one();
}

}  // namespace gpubuf::sim::detail
