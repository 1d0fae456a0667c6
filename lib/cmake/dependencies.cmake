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

# Only safetensors needs it. A download that fails would end the build, so git is asked first.
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.11 CONFIG QUIET)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json AND GPUBUF_FETCH_DEPENDENCIES)
  set(json_repository https://github.com/nlohmann/json.git)
  if(NOT FETCHCONTENT_SOURCE_DIR_NLOHMANN_JSON)
    execute_process(COMMAND git ls-remote ${json_repository} v3.12.0
      RESULT_VARIABLE json_is_unreachable TIMEOUT 30 OUTPUT_QUIET ERROR_QUIET)
  endif()
  if(NOT json_is_unreachable)
    gpubuf_fetch(nlohmann_json ${json_repository} v3.12.0)
  endif()
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  message(WARNING "gpubuf: safetensors is left out, and its functions will throw. To have it, install "
                  "nlohmann/json 3.11 or later, or set GPUBUF_FETCH_DEPENDENCIES=ON with a network.")
endif()

if(gpubuf_testing)
  find_package(Catch2 3.4 CONFIG QUIET)
  if(NOT Catch2_FOUND)
    gpubuf_fetch(Catch2 https://github.com/catchorg/Catch2.git v3.7.1)
  endif()

  if(NOT TARGET nlohmann_json::nlohmann_json)
    message(FATAL_ERROR "gpubuf's tests and benchmark need nlohmann/json 3.11.")
  endif()
  find_package(CLI11 2.1 CONFIG QUIET)
  if(NOT CLI11_FOUND)
    gpubuf_fetch(CLI11 https://github.com/CLIUtils/CLI11.git v2.5.0)
  endif()

  # What the opt-in headers and their tests include. DLPack may be missing. CUDA 13 keeps CCCL in a folder that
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
