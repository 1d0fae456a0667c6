# The command lines in the docs are for shared libraries, and link no sanitizer's runtime.
function(gpubuf_add_command_lines_test name library runtime label)
  cmake_path(GET CUDA_cudart_LIBRARY PARENT_PATH cuda_libraries)
  list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_headers)
  add_test(NAME "${label}: ${name}" COMMAND "${CMAKE_CURRENT_LIST_DIR}/command-lines" ${runtime}
    $<TARGET_FILE_DIR:${library}> "${CMAKE_CUDA_COMPILER}" "${cuda_headers}" "${cuda_libraries}")
  set_tests_properties("${label}: ${name}" PROPERTIES
    LABELS ${label} TIMEOUT 300 SKIP_RETURN_CODE 77 ${ARGN})
endfunction()

if(BUILD_SHARED_LIBS AND NOT GPUBUF_SANITIZERS)
  gpubuf_add_command_lines_test("the docs' command lines reach the simulator"
    gpubuf::checked_sim sim compile)
  gpubuf_add_command_lines_test("the docs' command lines work" gpubuf gpu gpu RESOURCE_LOCK gpu)

  set(name "compile: another layout of the standard containers works or is refused")
  add_test(NAME "${name}" COMMAND_EXPAND_LISTS
    COMMAND "${CMAKE_CURRENT_LIST_DIR}/layouts" $<TARGET_FILE:gpubuf::checked_sim>
            "${CMAKE_CXX_COMPILER}" "-I${PROJECT_SOURCE_DIR}/include"
            "-I$<JOIN:${CUDAToolkit_INCLUDE_DIRS},;-I>")
  set_tests_properties("${name}" PROPERTIES LABELS compile TIMEOUT 180)
endif()
