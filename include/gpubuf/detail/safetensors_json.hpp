// nlohmann/json as a JsonLibrary.
#pragma once

#include <gpubuf/detail/safetensors_io.hpp>

#ifndef NLOHMANN_JSON_VERSION_MAJOR
#if __has_include(<nlohmann/json.hpp>)
#include <nlohmann/json.hpp>
#else
#error \
    "gpubuf needs nlohmann/json 3: put nlohmann/json.hpp on the include path, or include yours first."
#endif
#endif

namespace gpubuf::detail {

/// Has the members that nlohmann::json::sax_parse calls.
struct JsonEvents {
  using Kind = JsonValue::Kind;

  bool null() { return tell({Kind::null}); }
  bool boolean(bool) { return tell({Kind::other}); }
  bool number_integer(std::int64_t) { return tell({Kind::other}); }
  bool number_unsigned(std::uint64_t count) { return tell({Kind::count, {}, count}); }
  bool number_float(double, const std::string&) { return tell({Kind::other}); }
  bool string(std::string& text) { return tell({Kind::string, text}); }
  bool binary(nlohmann::json::binary_t&) { return tell({Kind::other}); }
  bool start_object(std::size_t) { return tell({Kind::object}); }
  bool start_array(std::size_t) { return tell({Kind::array}); }
  bool key(std::string& name) { return visitor.key(name), true; }
  bool end_object() { return visitor.end(), true; }
  bool end_array() { return visitor.end(), true; }
  bool parse_error(std::size_t, const std::string&, const std::exception& error) {
    return visitor.syntax_error(error.what()), false;
  }
  bool tell(const JsonValue& value) { return visitor.value(value), true; }

  JsonVisitor& visitor;
};

inline void parse_json(std::string_view text, JsonVisitor& visitor) {
  JsonEvents events{visitor};
  nlohmann::json::sax_parse(text.begin(), text.end(), &events);
}

inline std::string quote_json(std::string_view text) {
  try {
    return nlohmann::json(std::string(text)).dump();
  } catch (const nlohmann::json::type_error&) {
    return {};
  }
}

inline constexpr JsonLibrary nlohmann_json{parse_json, quote_json};

}  // namespace gpubuf::detail
