// GPUBUF_SIM: a comma-separated list of word=number.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "base/text.hpp"
#include "sim/device.hpp"

namespace gpubuf::sim::detail {
namespace {

using gpubuf::detail::trimmed;

struct Setting {
  std::string_view word;
  std::uint64_t smallest;
  std::uint64_t largest;
  void (*apply)(std::uint64_t);
};

void set_everywhere(bool Features::*feature, std::uint64_t value) {
  for (int device = 0; device < max_devices; ++device) {
    device_at(device).features.*feature = value != 0;
  }
}

void limit_everywhere(std::uint64_t bytes) {
  for (int device = 0; device < max_devices; ++device) set_memory_limit(device, bytes);
}

using Number = std::uint64_t;

constexpr std::array<Setting, 16> settings{{
    {"devices", 0, max_devices, [](Number n) { set_device_count(static_cast<int>(n)); }},
    {"memory_limit", 0, UINT64_MAX, limit_everywhere},
    {"virtual_memory", 0, 1, [](Number n) { set_everywhere(&Features::virtual_memory, n); }},
    {"memory_pools", 0, 1, [](Number n) { set_everywhere(&Features::memory_pools, n); }},
    {"host_register", 0, 1, [](Number n) { set_everywhere(&Features::host_register, n); }},
    {"peer_access", 0, 1, [](Number n) { set_everywhere(&Features::peer_access, n); }},
    {"rdma", 0, 1, [](Number n) { set_everywhere(&Features::rdma, n); }},
    {"wsl2", 0, 1, [](Number n) { set_everywhere(&Features::wsl2, n); }},
    {"host_page_tables", 0, 1, [](Number n) { set_everywhere(&Features::host_page_tables, n); }},
    {"shareable_memory", 0, 1, [](Number n) { set_everywhere(&Features::shareable_memory, n); }},
    {"concurrent_managed_access", 0, 1,
     [](Number n) { set_everywhere(&Features::concurrent_managed_access, n); }},
    {"driver", 0, 1, [](Number n) { set_driver_present(n != 0); }},
    {"seed", 0, UINT64_MAX, [](Number n) { set_seed(n); }},
    {"race_detection", 0, 1, [](Number n) { set_race_detection(n != 0); }},
    {"forbid_calls", 0, 1, [](Number n) { forbid_calls(n != 0); }},
    {"fail_call", 1, UINT64_MAX, [](Number n) { fail_call(n); }},
}};

// A test that went on under other settings than were asked for would pass for the wrong reason.
[[noreturn]] void give_up(std::string_view item, const std::string& problem) {
  std::fprintf(stderr, "gpubuf::sim: GPUBUF_SIM has \"%s\": %s\n", std::string(item).c_str(),
               problem.c_str());
  std::_Exit(2);
}

std::optional<Number> parse_number(std::string_view text) {
  Number value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{}) return std::nullopt;
  const auto suffix = trimmed(text.substr(static_cast<std::size_t>(stop - text.data())));
  int shift = 0;
  for (const std::string_view unit : {"", "K", "M", "G"}) {
    if (suffix == unit && value <= UINT64_MAX >> shift) return value << shift;
    shift += 10;
  }
  return std::nullopt;
}

void apply(std::string_view item) {
  const std::size_t equals = std::min(item.find('='), item.size());
  const auto setting = std::ranges::find(settings, trimmed(item.substr(0, equals)), &Setting::word);
  if (setting == settings.end()) {
    std::string words;
    for (const Setting& known : settings) (words += ' ') += known.word;
    give_up(item, "unknown word; the words are" + words);
  }
  const auto value = parse_number(trimmed(item.substr(std::min(equals + 1, item.size()))));
  if (!value || *value < setting->smallest || *value > setting->largest) {
    give_up(item, "expected " + std::string(setting->word) + "=N with N from " +
                      std::to_string(setting->smallest) + " to " +
                      std::to_string(setting->largest));
  }
  setting->apply(*value);
}

}  // namespace

void read_environment() {
  const char* const variable = std::getenv("GPUBUF_SIM");
  for (std::string_view rest = variable ? variable : ""; !rest.empty();) {
    const std::size_t comma = std::min(rest.find(','), rest.size());
    if (const auto item = trimmed(rest.substr(0, comma)); !item.empty()) apply(item);
    rest.remove_prefix(std::min(comma + 1, rest.size()));
  }
}

}  // namespace gpubuf::sim::detail
