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
