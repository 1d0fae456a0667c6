// Cases whose subject compute-sanitizer changes.
#pragma once

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <string_view>

namespace gpubuf::test {

inline void skip_under_sanitizer(const char* because) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("NV_SANITIZER_INJECTION_")) {
      SKIP("under compute-sanitizer, " << because);
    }
  }
}

}  // namespace gpubuf::test
