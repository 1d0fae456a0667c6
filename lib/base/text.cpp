#define FMT_HEADER_ONLY
#include "base/text.hpp"

#include <fmt/format.h>

#include <array>

#include <array>
#include <bit>
#include <cstdint>
#include "base/bytes.hpp"
#include "base/text.hpp"

namespace gpubuf::detail {
namespace {

bool continues(char byte) noexcept { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

struct Character {
  std::uint32_t code = 0xfffd;
  std::size_t bytes = 1;
  bool is_valid = false;
};

Character first_of(std::string_view text) noexcept {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto bytes = static_cast<std::size_t>(std::countl_one(lead));
  if (bytes == 0) return {lead, 1, true};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {};
  std::uint32_t code = lead & (0x7fU >> bytes);
  for (const char byte : text.substr(1, bytes - 1)) {
    if (!continues(byte)) return {};
    code = code << 6 | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 5> smallest{0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < smallest[bytes] || code > 0x10ffff || is_surrogate) return {};
  return {code, bytes, true};
}

// Controls, the start of a tag, and what ends a line or turns its direction round.
bool needs_escape(std::uint32_t code) noexcept {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == '<' ||
         (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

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

std::size_t whole_characters(std::string_view text, std::size_t bytes) noexcept {
  if (text.size() <= bytes) return text.size();
  for (int i = 0; i < 3 && continues(text[bytes]); ++i) --bytes;
  return bytes;
}

std::string shortened(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return std::string(text);
  constexpr std::string_view dots = "...";
  return std::string(text.substr(0, whole_characters(text, bytes - dots.size()))).append(dots);
}

std::string in_quotes(std::string_view text) {
  std::string result(1, '"');
  while (!text.empty()) {
    const Character next = first_of(text);
    if (!next.is_valid || needs_escape(next.code)) {
      result += formatted("\\u{:04x}", next.code);
    } else {
      if (next.code == '"' || next.code == '\\') result += '\\';
      result += text.substr(0, next.bytes);
    }
    text.remove_prefix(next.bytes);
  }
  result += '"';
  return result;
}

}  // namespace gpubuf::detail
