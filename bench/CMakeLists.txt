include_directories(.)

# The harness makes no CUDA call, so its tests run anywhere.
gpubuf_glob(sources harness/*.cpp)
add_library(gpubuf-bench-harness OBJECT ${sources} allocators/workload.cpp)
target_compile_features(gpubuf-bench-harness PUBLIC cxx_std_20)
target_link_libraries(gpubuf-bench-harness
  PUBLIC fmt::fmt-header-only nlohmann_json::nlohmann_json PRIVATE CLI11::CLI11)
# These only read the command line and print.
set_source_files_properties(harness/json.cpp harness/options.cpp harness/table.cpp
  harness/targets.cpp harness/trace.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(../test/bench/trace_memory.cpp PROPERTIES COMPILE_OPTIONS -O0)

gpubuf_glob(sources *.cpp groups/*.cpp load/*.cpp support/*.cpp support/*.cu)
add_executable(gpubuf-bench ${sources}
  files/team.cpp files/test_file.cpp
  jobs/layer_gpu.cu
  allocators/cub.cu allocators/gpubuf.cpp allocators/runtime.cpp
  allocators/driver_pools.cpp allocators/gpubuf_pools.cpp allocators/ways.cpp)
target_link_libraries(gpubuf-bench PRIVATE gpubuf-bench-harness gpubuf::gpubuf)
foreach(header algorithm atomic chrono filesystem functional map memory random ranges span string
    thread vector fmt/format.h gpubuf/gpubuf.hpp)
  target_precompile_headers(gpubuf-bench PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
endforeach()

get_target_property(sources gpubuf-bench SOURCES)
list(FILTER sources INCLUDE REGEX "[.]cpp$")
gpubuf_compile_in_groups(gpubuf-bench ${sources})

include(peers.cmake)

gpubuf_add_program(gpubuf-soak soak/main.cpp soak/steps.cpp soak/tally.cpp soak/worker.cpp
  support/budget.cpp support/cuda.cpp support/footprint.cpp)
gpubuf_compile_quickly(gpubuf-soak-objects)
target_sources(gpubuf-soak-sim PRIVATE soak/runtime_sim.cpp)
target_sources(gpubuf-soak-gpu PRIVATE soak/runtime_gpu.cu support/spin.cu)
gpubuf_add_test("a short soak" sim gpubuf-soak-sim 3)

gpubuf_add_program(gpubuf-server ../test/bench/server.cpp)
gpubuf_compile_quickly(gpubuf-server-objects)
target_sources(gpubuf-server-sim PRIVATE jobs/layer_sim.cpp)
target_sources(gpubuf-server-gpu PRIVATE jobs/layer_gpu.cu)
foreach(runtime sim gpu)
  gpubuf_add_test("the server answers, sleeps and wakes" ${runtime} gpubuf-server-${runtime})
endforeach()

gpubuf_glob_tests(sources "${PROJECT_SOURCE_DIR}/test/bench/*_test.cpp")
if(sources)
  add_executable(gpubuf-bench-tests ${sources} ../test/cmake/standard_streams.cpp)
  gpubuf_compile_quickly(gpubuf-bench-tests)
  gpubuf_compile_in_groups(gpubuf-bench-tests ${sources})
  target_link_libraries(gpubuf-bench-tests PRIVATE gpubuf-bench-harness Catch2::Catch2WithMain)
  add_dependencies(all-sim gpubuf-bench-tests)
  gpubuf_add_test("the benchmark's harness" sim gpubuf-bench-tests)
endif()

gpubuf_glob_tests(sources "${PROJECT_SOURCE_DIR}/test/bench/trace_memory.cpp")
if(sources)
  # Each bound is what the driver's pool reserves for that trace on an H100.
  add_executable(gpubuf-trace-memory ${sources}
    allocators/gpubuf_pools.cpp allocators/ways.cpp support/cuda.cpp)
  target_link_libraries(gpubuf-trace-memory PRIVATE gpubuf-bench-harness gpubuf::checked_sim)
  add_dependencies(all-sim gpubuf-trace-memory)
  foreach(bound gpt2_train=1.07 gpt2_serving=1.26 cupy_analytics=1.27 prefetch_train=1.19)
    string(REPLACE "=" ";" bound ${bound})
    list(POP_FRONT bound trace)
    gpubuf_add_test("${trace}.trace takes no more memory than on the driver's pool" sim
      gpubuf-trace-memory "${CMAKE_CURRENT_SOURCE_DIR}/traces/${trace}.trace" ${bound})
  endforeach()
endif()

if(GPUBUF_PYTHON)
  foreach(chart chart chart_traces)
    add_test(NAME "sim: the benchmark's ${chart}.py"
      COMMAND "${GPUBUF_PYTHON}" "${PROJECT_SOURCE_DIR}/test/bench/${chart}_test.py")
    set_tests_properties("sim: the benchmark's ${chart}.py" PROPERTIES LABELS sim)
  endforeach()
endif()
