#include "python/layout.hpp"

#include <array>
#include <gpubuf/detail/checks.hpp>
#include <gpubuf/detail/dlpack_layout.hpp>

#include "base/text.hpp"

namespace gpubuf::python {

using detail::formatted;
using dlpack::Code;

// By code. The names of the first six lack their width.
constexpr std::array names{"int",
                           "uint",
                           "float",
                           "handle",
                           "bfloat",
                           "complex",
                           "bool",
                           "float8_e3m4",
                           "float8_e4m3",
                           "float8_e4m3b11fnuz",
                           "float8_e4m3fn",
                           "float8_e4m3fnuz",
                           "float8_e5m2",
                           "float8_e5m2fnuz",
                           "float8_e8m0fnu",
                           "float6_e2m3fn",
                           "float6_e3m2fn",
                           "float4_e2m1fn"};

std::size_t Layout::count() const {
  return detail::compact_count(static_cast<int>(shape.size()), shape.data(), nullptr);
}

std::size_t Layout::size_bytes() const {
  return detail::byte_size(count(), std::size_t{type.bits} * type.lanes / 8);
}

std::string Layout::description() const {
  std::string extents;
  for (const std::int64_t extent : shape) {
    extents += formatted("{}{}", extents.empty() ? "" : ", ", extent);
  }
  return formatted("{} of shape ({}{})", name_of(type), extents, shape.size() == 1 ? "," : "");
}

std::string name_of(dlpack::Type type) {
  const auto code = static_cast<std::size_t>(type.code);
  std::string name = code < names.size() ? names[code] : formatted("code{}_{}", code, +type.bits);
  if (type.code < Code::boolean) name += std::to_string(type.bits);
  if (type.lanes != 1) name += formatted("_x{}", type.lanes);
  return name;
}

std::optional<dlpack::Type> small_float_named(std::string_view name) {
  if (name == "bfloat16") return dlpack::Type{Code::bfloat, 16};
  for (std::uint8_t code = 0; name.starts_with("float8_") && code < names.size(); ++code) {
    if (name == names[code]) return dlpack::Type{Code{code}, 8};
  }
  return std::nullopt;
}

std::optional<dlpack::Type> type_of_format(std::string_view format,
                                           std::size_t item_bytes) noexcept {
  const auto is_among = [&](std::string_view letters) {
    return format.size() == 1 && letters.find(format[0]) != std::string_view::npos;
  };
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  const auto bits = static_cast<std::uint8_t>(8 * item_bytes);
  if (is_among("bhilqn")) return dlpack::Type{Code::integer, bits};
  if (is_among("cBHILQN")) return dlpack::Type{Code::natural, bits};
  if (is_among("efd")) return dlpack::Type{Code::floating, bits};
  if (is_among("?")) return dlpack::Type{Code::boolean, bits};
  if (format == "Zf" || format == "Zd") return dlpack::Type{Code::complex, bits};
  return std::nullopt;
}

}  // namespace gpubuf::python
