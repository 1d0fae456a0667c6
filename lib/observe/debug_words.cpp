
#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "base/text.hpp"
#include "base/user_text.hpp"
#include "observe/debug_observer.hpp"

namespace gpubuf {
namespace detail {
namespace {

struct Word {
  std::string_view name;
  bool DebugOptions::*flag = nullptr;
  std::string DebugOptions::*file = nullptr;  // in place of a flag: the name is followed by one
};

constexpr std::array known_words{Word{"poison", &DebugOptions::poison},
                                 Word{"streams", &DebugOptions::streams},
                                 Word{"leaks", &DebugOptions::leaks},
                                 Word{"log", &DebugOptions::log},
                                 Word{"trace=", nullptr, &DebugOptions::trace},
                                 Word{"history", &DebugOptions::history},
                                 Word{"snapshot=", nullptr, &DebugOptions::snapshot}};

bool apply(std::string_view word, DebugOptions& options) {
  const auto known = std::ranges::find_if(known_words, [&](const Word& each) {
    return each.flag != nullptr ? word == each.name
                                : word.starts_with(each.name) && word != each.name;
  });
  if (known == known_words.end()) return false;
  if (known->flag != nullptr) {
    options.*(known->flag) = true;
  } else {
    options.*(known->file) = word.substr(known->name.size());
  }
  return true;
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

  std::string_view before = "the known ones are ";
  for (const Word& known : known_words) {
    result.complaint += formatted("{}{}{}", std::exchange(before, ", "), known.name,
                                  known.file != nullptr ? "FILE" : "");
  }
  return result;
}

}  // namespace detail

DebugOptions parse_debug_options(std::string_view words) {
  const detail::DebugWords read = detail::read_debug_words(words);
  if (!read.complaint.empty()) throw std::invalid_argument(read.complaint);
  return read.options;
}

}  // namespace gpubuf
