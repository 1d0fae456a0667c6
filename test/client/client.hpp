// A program that uses every public name, as a user's would. Later releases must build and run it
// unchanged, so add to it and edit nothing.
#pragma once

#include <cstdio>
#include <cstdlib>

#define EXPECT(...) client::expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

namespace client {

inline void expect(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: expected %s\n", file, line, text);
  std::abort();
}

void use_core();
void use_debugging();
void use_interop();

}  // namespace client
