#include "base/report.hpp"

#include <cstdio>
#include <memory>
#include <utility>
#include <vector>

#include "base/mutex.hpp"
#include "base/process.hpp"

namespace gpubuf::detail {
namespace {

struct HandlerSlot {
  Mutex<LockRank::error_handler> mutex;
  std::shared_ptr<const ReportHandler> handler;
};

using Reports = std::vector<std::exception_ptr>;

// Trivially destructible, since the destructors of other thread_locals take locks.
struct HeldReports {
  unsigned holds = 0;
  Reports* reports = nullptr;
};

constinit thread_local HeldReports held;

void deliver(const std::exception_ptr& error) {
  auto& slot = immortal<HandlerSlot>();
  std::unique_lock lock(slot.mutex);
  const auto handler = slot.handler;
  lock.unlock();
  assert_may_run_user_code();
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& thrown) {
    if (handler) return (*handler)(thrown);
    std::fprintf(stderr, "%s\n", thrown.what());
  }
}

}  // namespace

ReportHandler set_report_handler(ReportHandler handler) {
  auto next = handler ? std::make_shared<const ReportHandler>(std::move(handler)) : nullptr;
  auto& slot = immortal<HandlerSlot>();
  {
    const std::lock_guard lock(slot.mutex);
    slot.handler.swap(next);
  }
  return next ? *next : ReportHandler();
}

void report(std::exception_ptr error) noexcept try {
  if (exiting()) return;
  if (held.holds == 0) return deliver(error);
  if (held.reports == nullptr) held.reports = new Reports;
  held.reports->push_back(std::move(error));
} catch (...) {  // there is nowhere left to send it
}

bool holds_a_lock() noexcept { return held.holds != 0; }

void hold_reports() noexcept { ++held.holds; }

void release_reports() noexcept {
  HeldReports& own = held;
  if (--own.holds != 0 || own.reports == nullptr) return;
  const std::unique_ptr<Reports> reports(std::exchange(own.reports, nullptr));
  for (const std::exception_ptr& error : *reports) report(error);
}

}  // namespace gpubuf::detail
