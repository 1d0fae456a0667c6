// Helpers for objects that stand for a scope.
#pragma once

#include <concepts>
#include <exception>
#include <utility>

namespace gpubuf::detail {

/// As a base, makes a class neither copyable nor movable.
struct Immovable {
  Immovable() = default;
  Immovable(Immovable&&) = delete;
};

/// Runs a step, which must not throw, however its scope ends.
template <std::invocable Step>
class OnExit : Immovable {
public:
  explicit OnExit(Step step) noexcept : step_(std::move(step)) {}
  ~OnExit() {
    if (is_due_) step_();
  }
  void cancel() noexcept { is_due_ = false; }

private:
  Step step_;
  bool is_due_ = true;
};

/// Keep the result: it runs `undo` if an exception ends its scope.
template <std::invocable Undo>
[[nodiscard]] auto on_throw(Undo undo) noexcept {
  return OnExit([undo, before = std::uncaught_exceptions()] {
    if (std::uncaught_exceptions() > before) undo();
  });
}

}  // namespace gpubuf::detail
