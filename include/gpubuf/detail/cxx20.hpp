// Stops a build under an older standard with one error. A compiler goes on after #error, to print
// hundreds more, but not after a file that is missing.
#pragma once

#if __cplusplus <= 201703L
#include "gpubuf needs C++20: compile with -std=c++20 or later"
#endif
