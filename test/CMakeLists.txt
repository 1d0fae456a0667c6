set(GPUBUF_TEST_FILES "" CACHE STRING "Build only the test files whose path matches this regex")

include_directories(. ../lib)

# Only the standard library: a program may set a macro before it includes CUDA.
gpubuf_add_objects(gpubuf-program-headers cmake/nothing.cpp)
target_link_libraries(gpubuf-program-headers PRIVATE gpubuf_interop_dependencies)
target_precompile_headers(gpubuf-program-headers PRIVATE <algorithm> <atomic> <chrono> <filesystem>
  <fstream> <functional> <map> <memory> <ranges> <span> <string> <thread> <vector>)
target_compile_options(gpubuf-program-headers PRIVATE -O0)

# Optimising Catch2's macros takes longer than running them.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

# gpubuf_glob, narrowed by GPUBUF_TEST_FILES.
function(gpubuf_glob_tests variable)
  gpubuf_glob(files ${ARGN})
  list(FILTER files INCLUDE REGEX "${GPUBUF_TEST_FILES}")
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

include(cmake/suite.cmake)
include(cmake/programs.cmake)
include(cmake/c.cmake)
include(cmake/compile_fail.cmake)
include(packaging/command_lines.cmake)
include(structure/toolchain.cmake)

# GPUBUF_TEST_PYTHON, in the environment of ctest, names a Python that has safetensors and NumPy.
if(TARGET program-safetensors_tool-sim)
  foreach(runtime sim gpu)
    gpubuf_add_test("Python's safetensors and gpubuf read each other's files" ${runtime}
      sh -c [[exec "${GPUBUF_TEST_PYTHON:-python3}" "$@"]] python
      "${CMAKE_CURRENT_SOURCE_DIR}/safetensors/safetensors_test.py"
      $<TARGET_FILE:program-safetensors_tool-${runtime}>)
  endforeach()
endif()

if(BUILD_SHARED_LIBS)
  gpubuf_add_test("the library exports only what the headers need" sim
    "${CMAKE_CURRENT_SOURCE_DIR}/structure/exports" $<TARGET_FILE:gpubuf::checked_sim>)
endif()

# The state of PyTorch's allocator lasts as long as its process, so its tests are a program.
add_executable(torch-hooks python/hooks/hooks_test.cpp ../lib/python/torch_allocator.cpp
   support/sim/hold.cpp cmake/standard_streams.cpp
  $<TARGET_OBJECTS:gpubuf_simulator>)
target_include_directories(torch-hooks PRIVATE . ../lib)
target_compile_options(torch-hooks PRIVATE -O0)
target_link_libraries(torch-hooks PRIVATE gpubuf_checked_core Catch2::Catch2WithMain ${CMAKE_DL_LIBS})
add_dependencies(all-sim torch-hooks)
gpubuf_add_test("the allocator for PyTorch keeps its tensors' data" sim torch-hooks)

# One program uses every documented name, and one those of <gpubuf/sim.hpp>.
gpubuf_glob_tests(sources client/*.cpp)
if(sources)
  gpubuf_add_program(client ${sources})
  gpubuf_compile_quickly(client-objects)
  gpubuf_compile_in_groups(client-objects ${sources})
  gpubuf_add_test("the client program runs" sim client-sim)
  gpubuf_add_test("the client program runs" gpu client-gpu)

  add_executable(client-of-the-simulator client/sim/main.cpp)
  target_link_libraries(client-of-the-simulator PRIVATE gpubuf::checked_sim)
  add_dependencies(all-sim client-of-the-simulator)
  gpubuf_add_test("the simulator's client program runs" sim client-of-the-simulator)
endif()
