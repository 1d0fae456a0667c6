// Invariants. They are checked only where GPUBUF_CHECKS is defined, and cost nothing elsewhere.
#pragma once

namespace gpubuf::detail {

#ifdef GPUBUF_CHECKS
inline constexpr bool checks_on = true;
#else
inline constexpr bool checks_on = false;
#endif

[[noreturn]] void fail_invariant(const char* condition, const char* file, int line) noexcept;

}  // namespace gpubuf::detail

/// Always checked: for validators, which a release build does not call.
#define GPUBUF_VERIFY(...) \
  ((__VA_ARGS__) ? void() : ::gpubuf::detail::fail_invariant(#__VA_ARGS__, __FILE__, __LINE__))

#define GPUBUF_ASSERT(...) (::gpubuf::detail::checks_on ? GPUBUF_VERIFY(__VA_ARGS__) : void())
