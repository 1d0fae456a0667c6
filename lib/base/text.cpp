#define FMT_HEADER_ONLY
#include "base/text.hpp"

#include <fmt/format.h>

#include <array>

#include "base/bytes.hpp"

namespace gpubuf::detail {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string readable_size(std::size_t bytes) {
  if (bytes < kib) return formatted("{} B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  double amount = static_cast<double>(bytes) / kib;
  for (; amount >= kib && unit + 1 < units.size(); ++unit) amount /= kib;
  return formatted("{:.1f} {}", amount, units[unit]);
}

}  // namespace gpubuf::detail
