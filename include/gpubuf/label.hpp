// Naming what memory is for.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace gpubuf::detail {
class OpenLabel;
}  // namespace gpubuf::detail

#pragma GCC visibility push(default)

namespace gpubuf {

/// Tags the allocations of the thread that made it, while it lives. A thread's labels nest into a
/// path, such as "decode/kv cache". They may end in any order, and on any thread.
class [[nodiscard]] Label {
public:
  /// A longer path is cut to this, and ends in "...".
  static constexpr std::size_t max_path_bytes = 1024;

  /// An empty name adds nothing to the path.
  explicit Label(std::string_view name);
  Label(const Label&) = delete;
  Label& operator=(const Label&) = delete;
  ~Label();

  /// The calling thread's path. A Label of that name carries it to another thread.
  [[nodiscard]] static std::string current();

private:
  std::unique_ptr<detail::OpenLabel> open_;
};

}  // namespace gpubuf

#pragma GCC visibility pop
