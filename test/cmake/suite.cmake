# The Catch2 suite: gpubuf-tests-sim and gpubuf-tests-gpu, which share most of their objects.
gpubuf_glob_tests(tests */*_test.cpp)
list(FILTER tests EXCLUDE REGEX "/(bench|sim)/[^/]*$")
gpubuf_glob(support support/*.cpp)
set(unexported ../lib/base/system.cpp ../lib/staging/move_bytes.cpp)
gpubuf_add_program(gpubuf-tests ${tests} ${support} ${unexported} cmake/standard_streams.cpp)
target_link_libraries(gpubuf-tests-objects PUBLIC Catch2::Catch2WithMain)

gpubuf_glob_tests(tests sim/*_test.cpp */sim/*_test.cpp)
gpubuf_glob(support support/sim/*.cpp)
target_sources(gpubuf-tests-sim PRIVATE ${tests} ${support})

gpubuf_glob_tests(tests */*_test.cu)
gpubuf_glob(support support/gpu/*.cpp support/gpu/*.cu)
target_sources(gpubuf-tests-gpu PRIVATE ${tests} ${support})

# None of our own headers is precompiled, so that editing one rebuilds only its users.
target_precompile_headers(gpubuf-tests-objects PRIVATE
  <algorithm> <atomic> <chrono> <functional> <future> <map> <memory> <mutex> <numeric> <random>
  <span> <string> <thread> <vector> <catch2/catch_template_test_macros.hpp>
  <catch2/catch_test_macros.hpp> <catch2/generators/catch_generators.hpp>
  <catch2/matchers/catch_matchers_string.hpp>)
target_precompile_headers(gpubuf-tests-sim REUSE_FROM gpubuf-tests-objects)

foreach(runtime sim gpu)
  set(target gpubuf-tests-${runtime})
  target_link_libraries(${target} PRIVATE gpubuf_heap)

  # ctest reads this file when it starts, and so lists the cases of the binary as it is then.
  set(list_file "${CMAKE_CURRENT_BINARY_DIR}/${target}.cmake")
  file(GENERATE OUTPUT "${list_file}" CONTENT
    "include([[${CMAKE_CURRENT_LIST_DIR}/discover.cmake]])
     gpubuf_discover(${runtime} [[$<TARGET_FILE:${target}>]] [[${CMAKE_CURRENT_LIST_DIR}]])")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${list_file}")
endforeach()
