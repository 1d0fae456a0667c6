#include "interop/json_reader.hpp"

#include <stdexcept>

#include "base/assert.hpp"
#include "base/text.hpp"
#include "interop/tensor_types.hpp"

namespace gpubuf::detail {
namespace {

constexpr std::size_t deepest_nesting = 64;

}  // namespace

void JsonReader::parse(std::uint64_t offset, std::size_t bytes, const JsonLibrary& json) {
  GPUBUF_ASSERT(bytes <= max_safetensors_header);
  std::string text(bytes, '\0');
  file_.read(offset, std::as_writable_bytes(std::span(text)));
  // The parser would take it for the end of the text.
  if (const std::size_t zero = text.find('\0'); zero != std::string::npos) {
    refuse(formatted("it is not JSON in UTF-8: byte {} is zero", offset + zero));
  }
  json.parse(text, *this);
}

void JsonReader::refuse(const std::string& problem) const {
  throw std::runtime_error(
      formatted("gpubuf: '{}' is not a valid {}: {}", file_.path(), format_, problem));
}

void JsonReader::value(const JsonValue& value) {
  if (!path_.empty()) {
    visit(path_, value);
  } else if (value.kind != Kind::object) {
    refuse("its JSON is not an object");
  }
  if (value.kind != Kind::object && value.kind != Kind::array) return;
  if (path_.size() == deepest_nesting)
    refuse(formatted("its JSON is nested more than {} deep", deepest_nesting));
  path_.emplace_back();
}

void JsonReader::syntax_error(std::string_view message) { refuse(excerpt(message)); }

}  // namespace gpubuf::detail
