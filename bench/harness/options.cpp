#include "harness/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <stdexcept>

namespace bench {
namespace {

constexpr std::array<std::string_view, 9> quick_rows{"transfer/single/up/cold/4KiB",
                                                     "transfer/single/down/cold/4KiB",
                                                     "transfer/single/up/cold/4MiB",
                                                     "transfer/single/down/cold/4MiB",
                                                     "transfer/single/up/cold/256MiB",
                                                     "transfer/single/down/cold/256MiB",
                                                     "batch/pageable/up/hot/256B",
                                                     "pinned/warm/1-thread/1MiB",
                                                     "policy/4KiB"};

[[noreturn]] void refuse_argument(const std::string& argument) {
  throw std::invalid_argument(fmt::format("unknown argument '{}'; try --help", argument));
}

void check_group(const std::string& name) {
  if (std::ranges::count(group_names, name) != 0) return;
  throw std::invalid_argument(
      fmt::format("there is no group '{}'; the groups are {}", name, fmt::join(group_names, ", ")));
}

/// One value each time. CLI11 by itself would take the next option for a value that is missing.
CLI::Option* add_repeatable(CLI::App& app, const std::string& name,
                            std::vector<std::string>& values, const std::string& help) {
  const auto check = [name](const std::string& value) {
    if (value.empty() || value.starts_with("--")) {
      throw std::invalid_argument(name + " needs a value");
    }
  };
  return app.add_option(name, values, help)
      ->expected(1)
      ->allow_extra_args(false)
      ->take_all()
      ->each(check);
}

/// CLI11 by itself would let a flag have a value.
void add_switch(CLI::App& app, const std::string& names, bool& is_on, const std::string& help) {
  CLI::Option* const flag = app.add_flag(names, is_on, help);
  flag->each([flag](const std::string& value) {
    if (value != "true") refuse_argument(flag->get_name() + '=' + value);
  });
}

void declare(CLI::App& app, Options& options) {
  app.name("gpubuf-bench")->allow_extras()->set_help_flag();
  app.description("Times gpubuf beside the CUDA runtime and other allocators.");
  app.footer(
      "Progress goes to standard error. CUDA_VISIBLE_DEVICES picks the card. "
      "See bench/README.md.");
  add_repeatable(app, "--group", options.groups,
                 fmt::format("only these groups: {}", fmt::join(group_names, ", ")))
      ->type_name("NAME[,NAME]")
      ->delimiter(',')
      ->each(check_group);
  add_repeatable(app, "--filter", options.filters,
                 "only rows whose name contains TEXT; repeat it to allow several");
  add_repeatable(app, "--trace", options.traces,
                 "also replay an allocation trace, as alloc/trace/NAME; repeatable")
      ->type_name("FILE");
  add_switch(app, "--quick", options.quick, "a short table, in a few seconds");
  app.add_option("--json", "JSON to FILE, beside the table; with no FILE, in place of the table")
      ->type_name("[FILE]")
      ->expected(0, 1)
      ->take_last();
  add_switch(app, "--list", options.list, "print the names of the selected rows; needs no GPU");
  add_switch(app, "-h,--help", options.help, "print this");
}

}  // namespace

bool Options::selects(std::string_view row) const {
  const auto matches = [&](const std::string& filter) { return row.find(filter) != row.npos; };
  return (groups.empty() || std::ranges::count(groups, row.substr(0, row.find('/'))) != 0) &&
         (filters.empty() || std::ranges::any_of(filters, matches)) &&
         (!quick || std::ranges::count(quick_rows, row) != 0 || row.starts_with("alloc/trace/"));
}

Options parse_options(std::span<const std::string_view> arguments) {
  Options options;
  CLI::App app;
  declare(app, options);
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(error.what());
  }
  if (const auto unknown = app.remaining(); !unknown.empty()) refuse_argument(unknown.front());
  if (const auto& files = app.get_option("--json")->results(); !files.empty()) {
    options.json = files.back() == "-" ? "" : files.back();
  }
  return options;
}

std::string usage() {
  Options unused;
  CLI::App app;
  declare(app, unused);
  return app.help();
}

}  // namespace bench
