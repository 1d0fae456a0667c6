#define FMT_HEADER_ONLY
#include "base/text.hpp"

#include <fmt/format.h>

namespace gpubuf::detail {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace gpubuf::detail
