// Reading a JSON document out of a file, one value at a time.
#pragma once

#include <gpubuf/detail/safetensors_io.hpp>
#include <span>
#include <string>
#include <vector>

namespace gpubuf::detail {

/// The document must be an object.
class JsonReader : private JsonVisitor {
public:
  /// `format` completes "... is not a valid".
  JsonReader(const File& file, const char* format) : file_(file), format_(format) {}

protected:
  using Kind = JsonValue::Kind;
  /// The keys that lead to a value. An array's elements have an empty one.
  using Path = std::span<const std::string>;

  ~JsonReader() = default;

  void parse(std::uint64_t offset, std::size_t bytes, const JsonLibrary& json);
  /// For every value inside the document, containers before their contents.
  virtual void visit(Path path, const JsonValue& value) = 0;

  [[nodiscard]] const File& file() const noexcept { return file_; }
  [[noreturn]] void refuse(const std::string& problem) const;

private:
  void key(std::string_view name) final { path_.back() = name; }
  void value(const JsonValue& value) final;
  void end() final { path_.pop_back(); }
  void syntax_error(std::string_view message) final;

  File file_;
  const char* format_;
  std::vector<std::string> path_;
};

}  // namespace gpubuf::detail
