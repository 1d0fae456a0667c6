#include "support/runtime.hpp"

namespace gpubuf::test {

bool simulated() noexcept { return true; }

}  // namespace gpubuf::test
