# Writes the conda-forge names of the libraries that CMake cannot find to missing.txt.
cmake_minimum_required(VERSION 3.25...4.0)
project(missing LANGUAGES CXX)

find_package(fmt 9.1 CONFIG QUIET)
find_package(Catch2 3.4 CONFIG QUIET)
find_package(nlohmann_json 3.11 CONFIG QUIET)
find_package(CLI11 2.1 CONFIG QUIET)
find_path(dlpack_FOUND dlpack/dlpack.h)

# Later builds of Catch2 need a newer standard library than that of g++ 12.
foreach(entry IN ITEMS "fmt;fmt" "Catch2;catch2=3.7.1" "dlpack;dlpack"
    "nlohmann_json;nlohmann_json" "CLI11;cli11")
  list(POP_FRONT entry name package)
  if(NOT ${name}_FOUND)
    string(APPEND missing " ${package}")
  endif()
endforeach()
file(WRITE "${PROJECT_BINARY_DIR}/missing.txt" "${missing}\n")
