// A program that uses every documented name, as a user's would.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

#define EXPECT(...) client::expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

namespace client {

inline void expect(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: expected %s\n", file, line, text);
  std::abort();
}

/// A name in the temporary folder. The file is removed at the end.
struct Scratch {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("gpubuf-client-" + std::to_string(getpid()));

  ~Scratch() { std::filesystem::remove(path); }
};

void use_c();
void use_core();
void use_debugging();
void use_files();
void use_interop();
void use_memory();

}  // namespace client
