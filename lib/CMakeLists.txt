# Users get no warning flag from us.
set(CMAKE_PCH_WARN_INVALID OFF)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
include_directories(.)

# What it takes to compile against the public headers, whichever runtime is linked later.
add_library(gpubuf_headers INTERFACE)
set_target_properties(gpubuf_headers PROPERTIES EXPORT_NAME detail_headers)
target_include_directories(gpubuf_headers INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(gpubuf_headers INTERFACE cxx_std_20)
# As a flag, since CMake 3.25.1 knows no cuda_std_20 for nvcc.
set(is_not_later "$<VERSION_LESS_EQUAL:0$<TARGET_PROPERTY:CUDA_STANDARD>,20>")
target_compile_options(gpubuf_headers INTERFACE
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,${is_not_later}>:-std=c++20>")
target_link_libraries(gpubuf_headers INTERFACE CUDA::toolkit Threads::Threads)

# Reading these again for each file would take longer than compiling the library's own code.
set(common_headers <algorithm> <array> <atomic> <chrono> <condition_variable> <functional> <list>
  <map> <memory> <mutex> <optional> <ranges> <span> <stdexcept> <string> <thread> <unordered_map>
  <vector> <cuda_runtime_api.h>)

# fmt is compiled in, by text.cpp alone, so nobody needs it after the build.
set(fmt_headers "$<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>")

include(observe/page/embed.cmake)

# gpubuf_compile_by_folder(TARGET): each folder's sources are one translation unit, which takes
# under half the time.
function(gpubuf_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    # A flattened function would take in its whole folder.
    file(STRINGS "${source}" flattened REGEX "gnu::flatten")
    if(NOT flattened STREQUAL "")
      set_source_files_properties("${source}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
      continue()
    endif()
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${name})
  endforeach()
  # It must be the first to include fmt.
  set_source_files_properties(base/text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${GPUBUF_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

# gpubuf_add_core(TARGET CHECKS): all that does not depend on the runtime, as objects.
function(gpubuf_add_core target checks)
  gpubuf_glob(sources */*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(sim|python)/[^/]*$")
  gpubuf_add_objects(${target} ${sources})
  target_compile_definitions(${target} PUBLIC $<$<BOOL:${checks}>:GPUBUF_CHECKS>)
  gpubuf_compile_by_folder(${target})
  if(checks)  # quicker still, so a name in an unnamed namespace must be unique in the library
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE BATCH UNITY_BUILD_BATCH_SIZE 26)
  endif()
  target_precompile_headers(${target} PRIVATE ${common_headers})
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
  target_include_directories(${target} SYSTEM PUBLIC "${fmt_headers}")
  if(TARGET nlohmann_json::nlohmann_json)
    target_include_directories(${target} SYSTEM PRIVATE
      "$<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES>")
  else()
    target_compile_definitions(${target} PRIVATE GPUBUF_WITHOUT_JSON)
  endif()
endfunction()

gpubuf_add_core(gpubuf_core ${GPUBUF_CHECKS})

# All that is tested on the simulator links these, whatever the build, as do the unit tests.
if(GPUBUF_CHECKS)
  add_library(gpubuf_checked_core ALIAS gpubuf_core)
elseif(gpubuf_testing)
  gpubuf_add_core(gpubuf_checked_core ON)
  target_compile_options(gpubuf_checked_core PRIVATE -O1)
endif()

gpubuf_glob(sources cuda/*.cu)
gpubuf_add_objects(gpubuf_kernels ${sources})
gpubuf_glob(sources sim/*.cpp sim/*/*.cpp)
gpubuf_add_objects(gpubuf_simulator ${sources})
gpubuf_compile_by_folder(gpubuf_simulator)
target_include_directories(gpubuf_simulator SYSTEM PRIVATE "${fmt_headers}")
target_precompile_headers(gpubuf_simulator PRIVATE ${common_headers})

function(gpubuf_add_library target name core runtime)
  add_library(${target} $<TARGET_OBJECTS:${core}> $<TARGET_OBJECTS:${runtime}>
    "${gpubuf_any_header}")
  add_library(gpubuf::${name} ALIAS ${target})
  target_link_libraries(${target} PUBLIC gpubuf_headers PRIVATE ${CMAKE_DL_LIBS})

  # nodelete: the library's threads and callbacks outlive a dlclose of whatever loaded it.
  set(exports "${CMAKE_CURRENT_SOURCE_DIR}/cmake/exports.map")
  target_link_options(${target} PRIVATE LINKER:-z,nodelete "LINKER:--version-script=${exports}")
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} LINKER_LANGUAGE CXX LINK_DEPENDS "${exports}"
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endfunction()

gpubuf_add_library(gpubuf gpubuf gpubuf_core gpubuf_kernels)
target_link_libraries(gpubuf PUBLIC CUDA::cudart)
# A program's own run path does not help this library find cudart.
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set_target_properties(gpubuf PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

gpubuf_add_library(gpubuf_sim sim gpubuf_core gpubuf_simulator)

# What the tests link in its place, so that a machine with no GPU compiles the library once.
if(GPUBUF_CHECKS)
  add_library(gpubuf::checked_sim ALIAS gpubuf_sim)
elseif(gpubuf_testing)
  gpubuf_add_library(gpubuf_checked_sim checked_sim gpubuf_checked_core gpubuf_simulator)
  set_target_properties(gpubuf_checked_sim PROPERTIES
    OUTPUT_NAME gpubuf_sim LIBRARY_OUTPUT_DIRECTORY checked ARCHIVE_OUTPUT_DIRECTORY checked)
endif()
