#include "base/assert.hpp"

#include <cstdio>
#include <cstdlib>

namespace gpubuf::detail {

void fail_invariant(const char* condition, const char* file, int line) noexcept {
  std::fprintf(stderr, "gpubuf: %s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

}  // namespace gpubuf::detail
