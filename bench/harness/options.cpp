#include "harness/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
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

void add_groups(Options& options, const std::string& list) {
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) {
    if (std::ranges::count(group_names, name) == 0) {
      throw std::invalid_argument(fmt::format("there is no group '{}'; the groups are {}", name,
                                              "transfer, batch, pinned, policy, alloc and jobs"));
    }
    options.groups.push_back(name);
  }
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
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    const std::string_view name = argument.substr(0, argument.find('='));
    const auto optional_value = [&] {
      if (name != argument) return std::string(argument.substr(name.size() + 1));
      const bool follows = i + 1 < arguments.size() && !arguments[i + 1].starts_with("--");
      return follows ? std::string(arguments[++i]) : std::string();
    };
    const auto value = [&] {
      std::string text = optional_value();
      if (text.empty()) throw std::invalid_argument(fmt::format("{} needs a value", name));
      return text;
    };

    if (name == "--group") {
      add_groups(options, value());
    } else if (name == "--filter") {
      options.filters.push_back(value());
    } else if (name == "--trace") {
      options.traces.push_back(value());
    } else if (name == "--json") {
      options.json = optional_value();
      if (options.json == "-") options.json->clear();
    } else if (argument == "--quick") {
      options.quick = true;
    } else if (argument == "--list") {
      options.list = true;
    } else if (argument == "--help" || argument == "-h") {
      options.help = true;
    } else {
      throw std::invalid_argument(fmt::format("unknown argument '{}'; try --help", argument));
    }
  }
  return options;
}

std::string_view usage() {
  return R"(usage: gpubuf-bench [OPTION...]

  --group NAME[,NAME]  only these groups: transfer, batch, pinned, policy, alloc, jobs
  --filter TEXT        only rows whose name contains TEXT; repeat it to allow several
  --trace FILE         also replay an allocation trace, as alloc/trace/NAME; repeatable
  --quick              a short table, in a few seconds
  --json [FILE]        JSON to FILE, beside the table; with no FILE, in place of the table
  --list               print the names of the selected rows; needs no GPU
  --help               print this

Progress goes to standard error. CUDA_VISIBLE_DEVICES picks the card. See docs/benchmark.md.
)";
}

}  // namespace bench
