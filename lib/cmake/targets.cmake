# Helpers for the folders' own CMakeLists.txt.

# With a header among its sources, CMake accepts a target whose globs match nothing.
set(gpubuf_any_header "${PROJECT_SOURCE_DIR}/include/gpubuf/version.hpp")

# gpubuf_glob(VARIABLE PATTERN...): a new file is picked up by the next build.
function(gpubuf_glob variable)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

# gpubuf_add_objects(TARGET SOURCE...): compiled once, for linking against either runtime.
function(gpubuf_add_objects target)
  add_library(${target} OBJECT ${ARGN} "${gpubuf_any_header}")
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${target} PUBLIC gpubuf_headers)
endfunction()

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

if(gpubuf_testing)
  add_custom_target(all-sim)  # everything that the tests labelled sim need
endif()
