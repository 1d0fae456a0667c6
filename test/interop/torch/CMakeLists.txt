# Added by the interop examples. The allocator's state lasts as long as its process, so its tests
# are a program of their own.
set(example "${gpubuf_SOURCE_DIR}/docs/examples/interop")
add_executable(torch-hooks hooks_test.cpp "${example}/torch_allocator.cpp"
  ../../support/sim/hold.cpp ../../cmake/standard_streams.cpp)
target_include_directories(torch-hooks PRIVATE ../.. "${example}")
target_compile_options(torch-hooks PRIVATE -O0)
target_link_libraries(torch-hooks PRIVATE gpubuf::checked_sim Catch2::Catch2WithMain)
add_dependencies(all-sim torch-hooks)
gpubuf_add_test("the allocator for PyTorch keeps its tensors' data" sim torch-hooks)

set(name "gpu: PyTorch's streams, cache and graphs work on the example allocator")
add_test(NAME "${name}" COMMAND "${gpubuf_SOURCE_DIR}/test/cmake/with-gpu"
  python3 "${CMAKE_CURRENT_SOURCE_DIR}/plugin_test.py" $<TARGET_FILE:torch_allocator>)
set_tests_properties("${name}" PROPERTIES
  LABELS gpu TIMEOUT 120 SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu)
