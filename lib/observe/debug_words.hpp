// The syntax of GPUBUF_DEBUG.
#pragma once

#include <gpubuf/debug.hpp>
#include <string>
#include <string_view>

namespace gpubuf::detail {

struct DebugWords {
  DebugOptions options;   // from the words that are known
  std::string complaint;  // about the others; empty if there is none
};

DebugWords read_debug_words(std::string_view words);

}  // namespace gpubuf::detail
