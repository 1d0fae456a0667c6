// A program that uses every public name that release 0.2 added, as a user's would. Later releases
// must build and run it unchanged.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>

#include "../client/client.hpp"

namespace client {

/// A name in the temporary folder. The file is removed at the end.
struct Scratch {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("gpubuf-client-" + std::to_string(getpid()));

  ~Scratch() { std::filesystem::remove(path); }
};

void use_c();
void use_files();
void use_memory();

}  // namespace client
