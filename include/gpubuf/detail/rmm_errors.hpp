// RMM's exceptions for PoolResource, in the programs that use RMM.
//
// PoolResource must be the same in every source file, whether or not that file has RMM. So it calls
// through a pointer, which is null unless some file has included both this header and one of RMM's.
#pragma once

#include <atomic>
#include <exception>

#if __has_include(<cuda/version>)
#include <cuda/version>
#endif

namespace gpubuf::detail {

enum class RmmError : bool { bad_alloc, out_of_memory };

[[gnu::visibility("default")]] inline std::atomic<void (*)(RmmError, const char*)>
    throw_rmm_error{};

/// Call it in the handler of `error`, which RMM's exception then has nested in it.
[[noreturn]] inline void rethrow_for_rmm(RmmError kind, const std::exception& error) {
  if (const auto throw_error = throw_rmm_error.load()) throw_error(kind, error.what());
  throw;
}

}  // namespace gpubuf::detail

// RMM's headers refuse an older CCCL, which a program that does not use them may well have.
#if __has_include(<rmm/detail/export.hpp>) && CCCL_VERSION >= 3003000

#include <rmm/detail/export.hpp>

// Only declared: to define them would make every program that can see RMM's headers link it.
// clang-format off
#ifdef RMM_NAMESPACE_BEGIN
RMM_NAMESPACE_BEGIN class bad_alloc; class out_of_memory; RMM_NAMESPACE_END  // NOLINT
#else
namespace RMM_NAMESPACE { class bad_alloc; class out_of_memory; }  // NOLINT
#endif
    // clang-format on

    namespace gpubuf::detail {

  // A function template is compiled at the end of its source file, so the includes may come in any
  // order.
  template <class BadAlloc, class OutOfMemory>
  static bool use_if_defined() {
    if constexpr (requires { sizeof(OutOfMemory); }) {
      throw_rmm_error = [](RmmError kind, const char* message) {
        if (kind == RmmError::out_of_memory) std::throw_with_nested(OutOfMemory(message));
        std::throw_with_nested(BadAlloc(message));
      };
    }
    return true;
  }

  [[maybe_unused]] static const bool has_looked_for_rmm =
      use_if_defined<rmm::bad_alloc, rmm::out_of_memory>();

}  // namespace gpubuf::detail

#endif
