#include "support/runtime.hpp"

#include <gpubuf/sim.hpp>

namespace gpubuf::test {

bool simulated() noexcept { return true; }

void confine_to_this_thread(cudaStream_t stream) { sim::confine_to_this_thread(stream); }

}  // namespace gpubuf::test
