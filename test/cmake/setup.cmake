# What the tests, the examples and the benchmark depend on, and the helpers that they share.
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

# What the opt-in headers and their tests include. DLPack may be missing. CUDA 13 keeps CCCL in a
# folder that only nvcc searches by itself.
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

# gpubuf_add_program(NAME SOURCE...): the executables NAME-sim and NAME-gpu, from NAME-objects.
function(gpubuf_add_program name)
  gpubuf_add_objects(${name}-objects ${ARGN})
  target_link_libraries(${name}-objects PUBLIC gpubuf_interop_dependencies ${CMAKE_DL_LIBS})
  add_executable(${name}-sim "${gpubuf_any_header}")
  add_executable(${name}-gpu "${gpubuf_any_header}")
  set_target_properties(${name}-sim ${name}-gpu PROPERTIES LINKER_LANGUAGE CXX)
  gpubuf_link_runtimes(${name})
endfunction()

function(gpubuf_link_runtimes name)
  target_link_libraries(${name}-sim PRIVATE ${name}-objects gpubuf::checked_sim)
  target_link_libraries(${name}-gpu PRIVATE ${name}-objects gpubuf::gpubuf)
  add_dependencies(all-sim ${name}-sim)
endfunction()

# gpubuf_compile_quickly(TARGET...): for programs whose speed nobody measures. They share one
# precompiled header, which test/CMakeLists.txt makes.
function(gpubuf_compile_quickly)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
    target_link_libraries(${target} PRIVATE gpubuf_interop_dependencies)
    target_precompile_headers(${target} REUSE_FROM gpubuf-program-headers)
  endforeach()
endfunction()

# gpubuf_add_test(NAME sim|gpu TARGET|PROGRAM [ARGUMENT...]): exit code 77 means skipped.
function(gpubuf_add_test name runtime program)
  if(TARGET ${program})
    set(program $<TARGET_FILE:${program}>)
  endif()
  set(command ${program} ${ARGN})
  if(runtime STREQUAL "gpu")
    list(PREPEND command "${gpubuf_SOURCE_DIR}/test/cmake/with-gpu")
    set(lock RESOURCE_LOCK gpu)
  endif()
  add_test(NAME "${runtime}: ${name}" COMMAND ${command})
  set_tests_properties("${runtime}: ${name}" PROPERTIES
    LABELS ${runtime} TIMEOUT 300 SKIP_RETURN_CODE 77 ${lock})
endfunction()

add_custom_target(all-sim)  # everything that the tests labelled sim need

set(GPUBUF_SANITIZERS "" CACHE STRING "What follows -fsanitize=")
# Their objects are then those of the release preset, which ccache has. The headers' templates are
# still instrumented in the client, the examples and the random programs. TSan must see all code.
set(GPUBUF_UNSANITIZED gpubuf-tests-objects gpubuf-tests-sim gpubuf-bench-harness
  CACHE STRING "Targets that are linked with the sanitizers, but not compiled with them")
if(GPUBUF_SANITIZERS)
  string(REPLACE ";" "$<SEMICOLON>" plain "${GPUBUF_UNSANITIZED}")
  set(is_sanitized "$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<IN_LIST:$<TARGET_PROPERTY:NAME>,${plain}>>>")
  string(REPLACE "," ";" sanitizers ${GPUBUF_SANITIZERS})
  list(TRANSFORM sanitizers PREPEND -fsanitize=)
  # Instrumented code draws false warnings.
  foreach(flag ${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1 -w
      -D_GLIBCXX_ASSERTIONS)
    add_compile_options("$<${is_sanitized}:${flag}>")
  endforeach()
  add_link_options(${sanitizers})
endif()
