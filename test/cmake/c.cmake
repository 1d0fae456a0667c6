# Programs that use <gpubuf/gpubuf.h> alone: the C example, and one in C++17 without exceptions.

gpubuf_add_c_library(c_checked_sim gpubuf::checked_sim)

# gpubuf_add_c_client(NAME TEST_NAME SOURCE FLAG...)
function(gpubuf_add_c_client name test_name source)
  set(library_sim gpubuf::c_checked_sim)
  set(library_gpu gpubuf::c)
  foreach(runtime sim gpu)
    set(target ${name}-${runtime})
    add_executable(${target} "${source}")
    set_target_properties(${target} PROPERTIES
      C_STANDARD 99 C_EXTENSIONS OFF CXX_STANDARD 17 INCLUDE_DIRECTORIES "")
    target_compile_options(${target} PRIVATE ${ARGN})
    target_link_libraries(${target} PRIVATE ${library_${runtime}})
    gpubuf_add_test("${test_name}" ${runtime} ${target})
  endforeach()
  add_dependencies(all-sim ${name}-sim)
endfunction()

gpubuf_add_c_client(client-cxx17 "a C++17 program without exceptions runs"
  c/cxx17.cpp -fno-exceptions -fno-rtti)

add_library(cupy-hooks MODULE c/cupy_hooks.cpp)
target_link_libraries(cupy-hooks PRIVATE gpubuf::c)
gpubuf_add_test("CuPy allocates through the C hooks" gpu
  sh -c [[exec "${GPUBUF_TEST_PYTHON:-python3}" "$@"]] python
  "${CMAKE_CURRENT_SOURCE_DIR}/c/cupy_hooks_test.py" $<TARGET_FILE:cupy-hooks>)

# Building gpubuf, tests included, must not need a C compiler.
include(CheckLanguage)
check_language(C)
if(CMAKE_C_COMPILER)
  enable_language(C)
  gpubuf_add_c_client(example-c "example in C" ../docs/examples/round_trip.c
    "$<$<BOOL:${GPUBUF_STRICT}>:-Wall;-Wextra;-Wconversion;-Wpedantic;-Werror>")
else()
  add_test(NAME "sim: example in C" COMMAND sh -c "echo 'skipped: no C compiler'; exit 77")
  set_tests_properties("sim: example in C" PROPERTIES LABELS sim SKIP_RETURN_CODE 77)
endif()
