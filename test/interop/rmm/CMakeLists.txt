# Added by the interop examples, which find RMM and set rmm_headers and rmm_libraries.
add_library(rmm-blind OBJECT blind.cpp)
target_include_directories(rmm-blind SYSTEM BEFORE PRIVATE "${GPUBUF_RMM_INCLUDE_DIR}/rapids")
target_link_libraries(rmm-blind PRIVATE gpubuf_headers)
target_compile_options(rmm-blind PRIVATE -O0)  # so that it has copies of the inline functions

add_executable(rmm-linked $<TARGET_OBJECTS:rmm-blind> linked_test.cpp)
target_compile_options(rmm-linked PRIVATE -O0)
target_link_libraries(rmm-linked PRIVATE ${rmm_libraries})
add_executable(rmm-unlinked unlinked_test.cpp)

foreach(target rmm-linked rmm-unlinked)
  target_sources(${target} PRIVATE ../../cmake/standard_streams.cpp)
  target_include_directories(${target} PRIVATE ../..)
  target_include_directories(${target} SYSTEM BEFORE PRIVATE ${rmm_headers})
  target_link_libraries(${target} PRIVATE gpubuf::checked_sim Catch2::Catch2WithMain ${CMAKE_DL_LIBS})
  add_dependencies(all-sim ${target})
endforeach()
gpubuf_add_test("a PoolResource throws RMM's exceptions where RMM is linked" sim rmm-linked)
gpubuf_add_test("RMM's headers alone change nothing for a PoolResource" sim rmm-unlinked)
