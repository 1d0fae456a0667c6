#include "observe/debug_words.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "base/text.hpp"
#include "base/words.hpp"

namespace gpubuf {
namespace detail {
namespace {

struct Switch {
  std::string_view word;
  bool DebugOptions::*option;
};

constexpr std::array switches{
    Switch{"poison", &DebugOptions::poison}, Switch{"streams", &DebugOptions::streams},
    Switch{"leaks", &DebugOptions::leaks}, Switch{"log", &DebugOptions::log}};
constexpr std::string_view trace_prefix = "trace=";

bool apply(std::string_view word, DebugOptions& options) {
  if (word.starts_with(trace_prefix) && word != trace_prefix) {
    options.trace = word.substr(trace_prefix.size());
    return true;
  }
  const auto found = std::ranges::find(switches, word, &Switch::word);
  if (found != switches.end()) options.*(found->option) = true;
  return found != switches.end();
}

}  // namespace

DebugWords read_debug_words(std::string_view words) {
  DebugWords result;
  while (!words.empty()) {
    const std::size_t length = std::min(words.find(','), words.size());
    const std::string_view word = trimmed(words.substr(0, length));
    words.remove_prefix(std::min(length + 1, words.size()));
    if (word.empty() || apply(word, result.options)) continue;
    result.complaint += formatted("unknown debugging word \"{}\"; ", word);
  }
  if (result.complaint.empty()) return result;

  result.complaint += "the known ones are ";
  for (const Switch& known : switches) result.complaint += formatted("{}, ", known.word);
  result.complaint += formatted("{}FILE", trace_prefix);
  return result;
}

}  // namespace detail

DebugOptions parse_debug_options(std::string_view words) {
  const detail::DebugWords read = detail::read_debug_words(words);
  if (!read.complaint.empty()) throw std::invalid_argument(read.complaint);
  return read.options;
}

}  // namespace gpubuf
