// RMM's exceptions for PoolResource, in the programs that link RMM.
//
// PoolResource must be the same in every source file, whether or not that file can see RMM's
// headers. So it calls a weak function, which is null unless some file that can see them defines
// it.
#pragma once

#include <exception>

#if __has_include(<cuda/version>)
#include <cuda/version>
#endif

namespace gpubuf::detail {

enum class RmmError : bool { bad_alloc, out_of_memory };

/// Call it in the handler of `error`. Throws an exception that is caught both as `error` and as
/// RMM's, or returns if the program does not link RMM.
[[gnu::weak, gnu::visibility("default")]] void throw_as_rmm_error_too(RmmError kind,
                                                                      std::exception& error);

/// Call it in the handler of `error`.
[[noreturn]] inline void rethrow_for_rmm(RmmError kind, std::exception& error) {
  if (throw_as_rmm_error_too != nullptr) throw_as_rmm_error_too(kind, error);
  throw;
}

}  // namespace gpubuf::detail

// RMM's headers compile with neither an older CCCL nor clang 14, which a program that does not use
// them may well have.
#if __has_include(<rmm/version_config.hpp>) && CCCL_VERSION >= 3003000 && \
    defined(__GLIBCXX__) && !(defined(__clang__) && __clang_major__ < 15)

#include <concepts>
#include <gpubuf/detail/twin_exception.hpp>
#include <memory>
#include <new>
#include <rmm/error.hpp>
#include <utility>

// RMM's constructors are in its library, so they are named as weak symbols. A mangled name holds
// the length of each part, and RMM's inline namespace is like _RMM_26_10.
#define GPUBUF_QUOTE_TOKEN(token) #token
#define GPUBUF_QUOTE(macro) GPUBUF_QUOTE_TOKEN(macro)
#if !defined(RMM_ABI_NAMESPACE)
#define GPUBUF_RMM_SCOPE "_ZN3rmm"
#elif RMM_VERSION_MINOR < 10
#define GPUBUF_RMM_SCOPE "_ZN3rmm9" GPUBUF_QUOTE(RMM_ABI_NAMESPACE)
#else
#define GPUBUF_RMM_SCOPE "_ZN3rmm10" GPUBUF_QUOTE(RMM_ABI_NAMESPACE)
#endif

namespace gpubuf::detail {

[[gnu::weak, gnu::visibility("default")]] void construct_rmm_bad_alloc(
    rmm::bad_alloc* self, const char* message) __asm__(GPUBUF_RMM_SCOPE "9bad_allocC1EPKc");
[[gnu::weak, gnu::visibility("default")]] void construct_rmm_out_of_memory(
    rmm::out_of_memory* self,
    const char* message) __asm__(GPUBUF_RMM_SCOPE "13out_of_memoryC1EPKc");

/// Once made, the object is reached only through std::exception, which needs no symbol of RMM's.
template <std::derived_from<rmm::bad_alloc> Error>
std::unique_ptr<std::exception> make_rmm_error(void (*construct)(Error*, const char*),
                                               const char* message) {
  if (construct == nullptr) return nullptr;
  auto* const error = static_cast<Error*>(::operator new(sizeof(Error)));
  try {
    construct(error, message);
  } catch (...) {
    ::operator delete(error);
    throw;
  }
  return std::unique_ptr<std::exception>(error);
}

// NOLINTNEXTLINE(misc-definitions-in-headers): the linker keeps one of the weak definitions
void throw_as_rmm_error_too(RmmError kind, std::exception& error) {
  auto twin = kind == RmmError::out_of_memory
                  ? make_rmm_error(construct_rmm_out_of_memory, error.what())
                  : make_rmm_error(construct_rmm_bad_alloc, error.what());
  if (twin) TwinException::raise(error, std::move(twin));
}

}  // namespace gpubuf::detail

#undef GPUBUF_RMM_SCOPE
#undef GPUBUF_QUOTE
#undef GPUBUF_QUOTE_TOKEN

#endif
