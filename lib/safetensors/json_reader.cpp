#include "safetensors/json_reader.hpp"

#include <stdexcept>
#include <vector>

#include "base/assert.hpp"
#include "base/text.hpp"
#include "safetensors/tensor_types.hpp"

#ifndef GPUBUF_WITHOUT_JSON
#include <nlohmann/json.hpp>
#endif

namespace gpubuf::detail {

void JsonReader::refuse(const std::string& problem) const {
  throw std::runtime_error(
      formatted("gpubuf: '{}' is not a valid {}: {}", file_.path(), format_, problem));
}

#ifndef GPUBUF_WITHOUT_JSON

/// Has the members that nlohmann::json::sax_parse calls.
class JsonReader::Events {
public:
  explicit Events(JsonReader& reader) noexcept : reader_(reader) {}

  bool null() { return tell({Kind::null}); }
  bool boolean(bool) { return tell({Kind::other}); }
  bool number_integer(std::int64_t) { return tell({Kind::other}); }
  bool number_unsigned(std::uint64_t count) { return tell({Kind::count, {}, count}); }
  bool number_float(double, const std::string&) { return tell({Kind::other}); }
  bool string(std::string& text) { return tell({Kind::string, text}); }
  bool binary(nlohmann::json::binary_t&) { return tell({Kind::other}); }
  bool start_object(std::size_t) { return enter(Kind::object); }
  bool start_array(std::size_t) { return enter(Kind::array); }
  bool key(std::string& name) { return path_.back() = name, true; }
  bool end_object() { return path_.pop_back(), true; }
  bool end_array() { return end_object(); }
  bool parse_error(std::size_t, const std::string&, const std::exception& error) {
    reader_.refuse(excerpt(error.what()));
  }

private:
  static constexpr std::size_t deepest_nesting = 64;

  bool tell(const JsonValue& value) {
    if (!path_.empty()) {
      reader_.visit(path_, value);
    } else if (value.kind != Kind::object) {
      reader_.refuse("its JSON is not an object");
    }
    return true;
  }

  bool enter(Kind kind) {
    tell({kind});
    if (path_.size() == deepest_nesting)
      reader_.refuse(formatted("its JSON is nested more than {} deep", deepest_nesting));
    path_.emplace_back();
    return true;
  }

  JsonReader& reader_;
  std::vector<std::string> path_;
};

void JsonReader::parse(std::uint64_t offset, std::size_t bytes) {
  GPUBUF_ASSERT(bytes <= max_safetensors_header);
  std::string text(bytes, '\0');
  file_.read(offset, std::as_writable_bytes(std::span(text)));
  // The parser would take it for the end of the text.
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    refuse(formatted("it is not JSON in UTF-8: byte {} is zero", offset + zero));
  }
  Events events(*this);
  nlohmann::json::sax_parse(text, &events);
}

std::string json_string(std::string_view text) try {
  return nlohmann::json(text).dump();
} catch (const nlohmann::json::type_error&) {
  return {};
}

#else

std::string json_string(std::string_view) {
  throw std::runtime_error(
      "gpubuf: safetensors was left out of this build, which found no nlohmann/json");
}

void JsonReader::parse(std::uint64_t, std::size_t) { static_cast<void>(json_string({})); }

#endif

}  // namespace gpubuf::detail
