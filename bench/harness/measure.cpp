#include "harness/measure.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <ctime>
#include <exception>
#include <string_view>

namespace bench {
namespace {

unsigned watchdog_seconds = 0;

class Runner {
public:
  Runner(const Contender& contender, const Plan& plan)
      : contender_(contender), plan_(plan), result_{contender.name} {}

  void begin() {
    if (contender_.begin) attempt(contender_.begin);
  }

  void warm_up() {
    attempt([&] { sample(); });
  }

  void take_turn() {
    if (times_.size() >= plan_.min_rounds && total_.wall >= plan_.budget_seconds) return;
    attempt([&] {
      const Timing timing = sample();
      times_.push_back(timing.wall / static_cast<double>(operations_));
      total_ = {total_.wall + timing.wall, total_.cpu + timing.cpu};
      total_operations_ += operations_;
    });
  }

  Result finish() {
    attempt([&] {
      result_.samples = times_.size();
      result_.median = quantile(times_, 0.5);
      result_.lower_quartile = quantile(times_, 0.25);
      result_.upper_quartile = quantile(times_, 0.75);
      if (plan_.report_cpu) result_.cpu = total_.cpu / static_cast<double>(total_operations_);
      if (contender_.finish) contender_.finish(result_);
    });
    return result_;
  }

private:
  void attempt(const std::function<void()>& step) {
    if (!result_.error.empty()) return;
    feed_watchdog();
    try {
      step();
    } catch (const std::exception& error) {
      const std::string_view what = error.what();
      const std::string first_line(what.substr(0, what.find('\n')));
      result_ = {contender_.name, first_line.empty() ? "unknown error" : first_line};
    }
  }

  // The count is checked on every turn, since a slow first call would set it far too low.
  Timing sample() {
    if (contender_.operations != 0) return contender_.sample(operations_ = contender_.operations);
    for (;;) {
      const Timing timing = contender_.sample(operations_);
      if (timing.wall >= plan_.sample_seconds / 2) return timing;
      const double growth = std::min(plan_.sample_seconds / timing.wall, 30.0);
      operations_ = static_cast<std::size_t>(std::ceil(static_cast<double>(operations_) * growth));
    }
  }

  const Contender& contender_;
  const Plan& plan_;
  Result result_;
  std::size_t operations_ = 1;
  std::vector<double> times_;
  Timing total_;
  std::size_t total_operations_ = 0;
};

}  // namespace

double cpu_now() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

std::vector<Result> measure(const std::vector<Contender>& contenders, const Plan& plan) {
  std::vector<Runner> runners;
  for (const Contender& contender : contenders) runners.emplace_back(contender, plan).begin();
  for (std::size_t round = 0; round < plan.warm_up; ++round) {
    for (Runner& runner : runners) runner.warm_up();
  }
  for (std::size_t round = 0; round < plan.rounds; ++round) {
    for (std::size_t i = 0; i < runners.size(); ++i) {
      runners[(round + i) % runners.size()].take_turn();
    }
  }
  std::vector<Result> results;
  for (Runner& runner : runners) results.push_back(runner.finish());
  return results;
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - static_cast<double>(below));
}

void start_watchdog() {
  std::signal(SIGALRM, [](int) {
    constexpr std::string_view message = "gpubuf-bench: a step of the last row named hangs\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, message.data(), message.size());
    _exit(1);
  });
  watchdog_seconds = 30;
  feed_watchdog();
}

void feed_watchdog() {
  if (watchdog_seconds != 0) alarm(watchdog_seconds);
}

}  // namespace bench
