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
  Mutex<LockRank::innermost> mutex;
  std::shared_ptr<const ReportHandler> handler;
};

using Reports = std::vector<std::exception_ptr>;

void deliver(const std::exception_ptr& error) {
  auto& slot = immortal<HandlerSlot>();
  std::unique_lock lock(slot.mutex);
  const auto handler = exiting() ? nullptr : slot.handler;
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
  HeldReports& held = held_reports;
  if (held.holds == 0) return deliver(error);
  if (held.reports == nullptr) held.reports = new Reports;
  held.reports->push_back(std::move(error));
} catch (...) {  // there is nowhere left to send it
}

void report_lost_write(const std::exception_ptr& error) noexcept try {
  exiting() ? deliver(error) : report(error);
} catch (...) {  // as above
}

void deliver_held_reports() noexcept {
  const std::unique_ptr<Reports> reports(std::exchange(held_reports.reports, nullptr));
  for (const std::exception_ptr& error : *reports) report(error);
}

}  // namespace gpubuf::detail
