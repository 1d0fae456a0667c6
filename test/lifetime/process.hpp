// Running a case that needs a process of its own.
#pragma once

#include <cstdio>
#include <filesystem>
#include <string>

#include "support/runtime.hpp"
#include "support/sanitizer.hpp"

namespace gpubuf::test::lifetime {

inline std::filesystem::path this_program() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

/// The quoted path of one of test/programs or, with ".so", of test/plugins.
inline std::string program(const std::string& name, const std::string& extension = "") {
  const std::string file = name + (simulated() ? "-sim" : "-gpu") + extension;
  return "'" + (this_program().parent_path() / "programs" / file).string() + "'";
}

inline void require_child_processes() {
  skip_under_sanitizer("a CUDA program cannot be started through a shell");
}

/// All that the command prints, and its status unless that is 0. A hang ends after a minute.
inline std::string complaints_of(const std::string& command) {
  FILE* const pipe = popen(("ulimit -c 0; exec timeout 60 " + command + " 2>&1").c_str(), "r");
  if (pipe == nullptr) return "popen failed";
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  const int status = pclose(pipe);
  return status == 0 ? output : output + "wait status " + std::to_string(status);
}

/// Runs a hidden case of this suite. Catch2's own report counts only if something went wrong.
inline std::string complaints_of_case(const std::string& name) {
  const std::string output = complaints_of("'" + this_program().string() + "' '" + name + "'");
  return output.ends_with("test case)\n\n") && output.find("gpubuf") == std::string::npos ? ""
                                                                                          : output;
}

}  // namespace gpubuf::test::lifetime
