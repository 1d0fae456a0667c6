#include "base/report.hpp"

#include <cstdio>
#include <memory>
#include <utility>

#include "base/mutex.hpp"
#include "base/process.hpp"

namespace gpubuf::detail {
namespace {

using Slot = HandlerSlot<ReportHandler>;

using Reports = std::vector<std::exception_ptr>;

void deliver(const std::exception_ptr& error) {
  const auto handler = exiting() ? nullptr : immortal<Slot>().get();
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
  return immortal<Slot>().set(std::move(handler));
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
