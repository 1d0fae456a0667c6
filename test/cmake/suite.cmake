# The Catch2 suites, each for both runtimes. gpubuf-tests links the library as users do.
# gpubuf-checked links its objects, built with GPUBUF_CHECKS, for unit tests and random programs.
gpubuf_glob_tests(everywhere */*_test.cpp */unit/*_test.cpp)
gpubuf_glob_tests(on_sim sim/*_test.cpp */sim/*_test.cpp */unit/sim/*_test.cpp)
gpubuf_glob_tests(on_gpu */*_test.cu)
list(FILTER everywhere EXCLUDE REGEX "/(bench|sim)/[^/]*$")
foreach(group everywhere on_sim)
  set(checked_${group} ${${group}})
  list(FILTER checked_${group} INCLUDE REGEX "/(unit|model)/(sim/)?[^/]*$")
  list(FILTER ${group} EXCLUDE REGEX "/(unit|model)/(sim/)?[^/]*$")
endforeach()

gpubuf_glob(support support/*.cpp)
gpubuf_add_objects(gpubuf-support ${support} cmake/standard_streams.cpp)
gpubuf_glob(support support/sim/*.cpp)
gpubuf_add_objects(gpubuf-support-sim ${support})
gpubuf_glob(support support/gpu/*.cpp support/gpu/*.cu)
gpubuf_add_objects(gpubuf-support-gpu ${support})
foreach(target gpubuf-support gpubuf-support-sim gpubuf-support-gpu)
  target_link_libraries(${target} PUBLIC Catch2::Catch2WithMain)
endforeach()

# The suite asks how many CPUs a copy may have just as the library does.
gpubuf_add_program(gpubuf-tests ${everywhere} ../lib/base/system.cpp)
target_link_libraries(gpubuf-tests-objects PUBLIC Catch2::Catch2WithMain)
target_sources(gpubuf-tests-sim PRIVATE ${on_sim})
if(GPUBUF_UNITY AND on_gpu)  # CMake has unity builds of CUDA only from 3.31
  list(TRANSFORM on_gpu REPLACE "^(.+)$" "#include \"\\1\"\n")
  list(JOIN on_gpu "" includes)
  set(on_gpu "${CMAKE_CURRENT_BINARY_DIR}/kernel_tests.cu")
  file(CONFIGURE OUTPUT "${on_gpu}" CONTENT "${includes}")
endif()
target_sources(gpubuf-tests-gpu PRIVATE ${on_gpu})

# With no source, as under GPUBUF_TEST_FILES, there would be no precompiled header to reuse.
gpubuf_add_objects(gpubuf-checked-objects ${checked_everywhere} cmake/nothing.cpp)
target_link_libraries(gpubuf-checked-objects
  PUBLIC gpubuf_checked_core Catch2::Catch2WithMain ${CMAKE_DL_LIBS})
add_executable(gpubuf-checked-sim ${checked_on_sim} $<TARGET_OBJECTS:gpubuf_simulator>)
add_executable(gpubuf-checked-gpu "${gpubuf_any_header}" $<TARGET_OBJECTS:gpubuf_kernels>)
target_link_libraries(gpubuf-checked-gpu PRIVATE CUDA::cudart)
add_dependencies(all-sim gpubuf-checked-sim)

# Of our own headers, only what nearly every test includes is precompiled.
foreach(suite gpubuf-tests gpubuf-checked)
  target_precompile_headers(${suite}-objects PRIVATE
    <algorithm> <atomic> <chrono> <functional> <future> <map> <memory> <mutex> <numeric> <random>
    <filesystem> <ranges> <span> <string> <thread> <vector> <gpubuf/gpubuf.hpp>
    <catch2/catch_template_test_macros.hpp>
    <catch2/catch_test_macros.hpp> <catch2/generators/catch_generators.hpp>
    <catch2/matchers/catch_matchers_string.hpp>)
  # An exception in a CHECK then ends its case, as in a REQUIRE.
  target_compile_definitions(${suite}-objects PUBLIC CATCH_CONFIG_FAST_COMPILE)
  target_precompile_headers(${suite}-sim REUSE_FROM ${suite}-objects)
endforeach()

# gpubuf_compile_in_groups(TARGET SOURCE...)
find_program(GPUBUF_PYTHON python3)
function(gpubuf_compile_in_groups target)
  if(NOT GPUBUF_UNITY OR NOT GPUBUF_PYTHON OR NOT CMAKE_GENERATOR STREQUAL "Ninja")
    return()
  endif()
  execute_process(COMMAND "${GPUBUF_PYTHON}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/groups.py" ${ARGN}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    OUTPUT_VARIABLE groups OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\n" ";" groups "${groups}")
  list(FILTER groups INCLUDE REGEX "[|]")
  set(number 0)
  foreach(group IN LISTS groups)
    string(REPLACE "|" ";" files "${group}")
    math(EXPR number "${number} + 1")
    set_source_files_properties(${files} PROPERTIES UNITY_GROUP ${number})
  endforeach()
  set(launcher "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/compile-group" ${CMAKE_CXX_COMPILER_LAUNCHER})
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_MODE GROUP CXX_COMPILER_LAUNCHER "${launcher}")
endfunction()

gpubuf_compile_in_groups(gpubuf-tests-objects ${everywhere})
gpubuf_compile_in_groups(gpubuf-tests-sim ${on_sim})
gpubuf_compile_in_groups(gpubuf-checked-objects ${checked_everywhere})
gpubuf_compile_in_groups(gpubuf-checked-sim ${checked_on_sim})

foreach(runtime sim gpu)
  target_link_libraries(gpubuf-checked-${runtime} PRIVATE gpubuf-checked-objects gpubuf_checked_core)
  foreach(suite gpubuf-tests gpubuf-checked)
    set(target ${suite}-${runtime})
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
    target_link_libraries(${target} PRIVATE gpubuf-support gpubuf-support-${runtime})

    # ctest reads this file when it starts, and so lists the cases of the binary as it is then.
    set(list_file "${CMAKE_CURRENT_BINARY_DIR}/${target}.cmake")
    file(GENERATE OUTPUT "${list_file}" CONTENT
      "include([[${CMAKE_CURRENT_LIST_DIR}/discover.cmake]])
       gpubuf_discover(${runtime} [[$<TARGET_FILE:${target}>]] [[${CMAKE_CURRENT_LIST_DIR}]])")
    set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${list_file}")
  endforeach()
endforeach()
