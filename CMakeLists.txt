cmake_minimum_required(VERSION 3.25...4.0)

include(lib/cmake/version.cmake)
project(gpubuf VERSION ${gpubuf_version} LANGUAGES CXX
  DESCRIPTION "Stream-ordered CUDA buffers, memory pools and fast transfers")

# Like the presets, pip's build finds what ./dev has installed.
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  list(APPEND CMAKE_PREFIX_PATH "${PROJECT_SOURCE_DIR}/.deps/env")
endif()

include(lib/cmake/options.cmake)
include(lib/cmake/cuda.cmake)
include(lib/cmake/dependencies.cmake)
if(gpubuf_testing)
  include(test/cmake/setup.cmake)
endif()
include(lib/cmake/warnings.cmake)
include(lib/cmake/targets.cmake)

add_subdirectory(lib)
include(lib/cmake/c.cmake)

option(GPUBUF_BUILD_PYTHON "Build the Python extension, as pip does" OFF)
if(GPUBUF_BUILD_PYTHON)
  add_subdirectory(lib/python)
endif()

if(GPUBUF_INSTALL)
  include(lib/cmake/install.cmake)
endif()

if(gpubuf_testing)
  enable_testing()
  add_subdirectory(test)
  add_subdirectory(docs/examples)
  add_subdirectory(bench)
endif()
