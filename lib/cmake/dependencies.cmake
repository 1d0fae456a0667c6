# An installed package is preferred to a download.
find_package(Threads REQUIRED)

function(gpubuf_fetch name repository tag)
  if(NOT GPUBUF_FETCH_DEPENDENCIES)
    message(FATAL_ERROR "gpubuf needs ${name}: install it, add its prefix to CMAKE_PREFIX_PATH, "
                        "or set GPUBUF_FETCH_DEPENDENCIES=ON to download ${tag}.")
  endif()
  include(FetchContent)
  set(BUILD_SHARED_LIBS OFF)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(FMT_INSTALL OFF)
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SYSTEM)
  FetchContent_MakeAvailable(${name})
endfunction()

if(NOT TARGET fmt::fmt-header-only)
  find_package(fmt 9.1 CONFIG QUIET)
  if(NOT fmt_FOUND)
    gpubuf_fetch(fmt https://github.com/fmtlib/fmt.git 11.0.2)
  endif()
endif()

if(gpubuf_testing)
  find_package(Catch2 3.4 CONFIG QUIET)
  if(NOT Catch2_FOUND)
    gpubuf_fetch(Catch2 https://github.com/catchorg/Catch2.git v3.7.1)
  endif()

  # For the benchmark, and for <gpubuf/safetensors.hpp>.
  find_package(nlohmann_json 3.11 CONFIG QUIET)
  if(NOT nlohmann_json_FOUND)
    gpubuf_fetch(nlohmann_json https://github.com/nlohmann/json.git v3.12.0)
  endif()
  find_package(CLI11 2.1 CONFIG QUIET)
  if(NOT CLI11_FOUND)
    gpubuf_fetch(CLI11 https://github.com/CLIUtils/CLI11.git v2.5.0)
  endif()

  # What the opt-in headers include. DLPack may be missing. CUDA 13 keeps CCCL in a folder that
  # only nvcc searches by itself.
  add_library(gpubuf_interop_dependencies INTERFACE)
  target_link_libraries(gpubuf_interop_dependencies INTERFACE
    fmt::fmt-header-only nlohmann_json::nlohmann_json)
  find_path(GPUBUF_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
  find_path(GPUBUF_CCCL_INCLUDE_DIR thrust/version.h
    HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl)
  foreach(folder IN ITEMS "${GPUBUF_DLPACK_INCLUDE_DIR}" "${GPUBUF_CCCL_INCLUDE_DIR}")
    if(folder)
      target_include_directories(gpubuf_interop_dependencies SYSTEM INTERFACE "${folder}")
    endif()
  endforeach()
endif()
