// The seam between the user's JSON library and the compiled code that knows the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <gpubuf/detail/safetensors_types.hpp>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)

namespace gpubuf::detail {

/// A value, or the start of one that holds others.
struct JsonValue {
  enum class Kind { object, array, string, count, null, other };  // a count is an integer from 0 up

  Kind kind;
  std::string_view text{};
  std::uint64_t count = 0;
};

/// Is told of a document piece by piece, so that none is built and a bad one is refused early.
class JsonVisitor {
public:
  virtual void key(std::string_view name) = 0;
  virtual void value(const JsonValue& value) = 0;
  virtual void end() = 0;  // of an object or an array
  virtual void syntax_error(std::string_view message) = 0;

protected:
  ~JsonVisitor() = default;
};

struct JsonLibrary {
  void (*parse)(std::string_view text, JsonVisitor& visitor);
  /// Empty unless the text is UTF-8.
  std::string (*quote)(std::string_view text);
};

TensorInfos list_tensors(const std::filesystem::path& path, const JsonLibrary& json);
Tensors load_tensors(const std::filesystem::path& path, const Stream& stream,
                     const LoadOptions& options, const JsonLibrary& json);
void save_tensors(const std::filesystem::path& path, const TensorViews& tensors,
                  const Stream& stream, const JsonLibrary& json);

}  // namespace gpubuf::detail

#pragma GCC visibility pop
