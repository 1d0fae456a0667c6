// Reading a JSON document out of a file, one value at a time.
#pragma once

#include <cstdint>
#include <gpubuf/file.hpp>
#include <span>
#include <string>
#include <string_view>

namespace gpubuf::detail {

/// A value, or the start of one that holds others.
struct JsonValue {
  enum class Kind { object, array, string, count, null, other };  // a count is an integer from 0 up

  Kind kind;
  std::string_view text{};
  std::uint64_t count = 0;
};

/// In quotes, and escaped. Empty unless the text is UTF-8.
[[nodiscard]] std::string json_string(std::string_view text);

/// Builds no document, so a bad one is refused early. It must be an object.
class JsonReader {
public:
  /// `format` completes "... is not a valid".
  JsonReader(const File& file, const char* format) : file_(file), format_(format) {}

protected:
  using Kind = JsonValue::Kind;
  /// The keys that lead to a value. An array's elements have an empty one.
  using Path = std::span<const std::string>;

  ~JsonReader() = default;

  void parse(std::uint64_t offset, std::size_t bytes);
  /// For every value inside the document, containers before their contents.
  virtual void visit(Path path, const JsonValue& value) = 0;

  [[nodiscard]] const File& file() const noexcept { return file_; }
  [[noreturn]] void refuse(const std::string& problem) const;

private:
  class Events;

  File file_;
  const char* format_;
};

}  // namespace gpubuf::detail
