// Cases whose subject a sanitizer changes.
#pragma once

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <string_view>

// Both are null unless the program is linked with that sanitizer.
extern "C" [[gnu::weak]] void __asan_init();
extern "C" [[gnu::weak]] void __tsan_init();

namespace gpubuf::test {

inline bool has_host_sanitizer() { return __asan_init != nullptr || __tsan_init != nullptr; }

inline void skip_under_sanitizer(const char* because) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("NV_SANITIZER_INJECTION_")) {
      SKIP("under compute-sanitizer, " << because);
    }
  }
}

}  // namespace gpubuf::test
