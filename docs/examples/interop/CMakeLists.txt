# Examples that need another library. Each is built if that library is found, and is also a test.

# gpubuf_add_interop_example(SOURCE LIBRARY...): a program for the GPU.
function(gpubuf_add_interop_example source)
  cmake_path(GET source STEM name)
  add_executable(example-${name}-gpu ${source})
  target_link_libraries(example-${name}-gpu PRIVATE gpubuf::gpubuf ${ARGN})
  gpubuf_add_test("example ${name}" gpu example-${name}-gpu)
  add_dependencies(interop-examples example-${name}-gpu)
endfunction()

# gpubuf_add_python_example(NAME LIBRARY...): NAME.cpp as libNAME.so, for a script to load.
function(gpubuf_add_python_example name)
  add_library(${name} MODULE ${name}.cpp)
  target_link_libraries(${name} PRIVATE gpubuf::gpubuf ${ARGN})
  add_dependencies(interop-examples ${name})
endfunction()

add_custom_target(interop-examples)
# Optimising fmt, RMM and Thrust takes far longer than these run. PyTorch's allocator is timed.
set_source_files_properties(cuda_buffer.cpp dlpack_module.cpp ipc.cpp nccl_all_reduce.cpp rmm.cpp
  rmm_spill.cpp share.cpp thrust_sort.cu PROPERTIES COMPILE_OPTIONS -O0)

foreach(name debugging format)
  gpubuf_add_program(example-${name} ${name}.cpp)
  gpubuf_compile_quickly(example-${name}-objects)
  gpubuf_add_test("example ${name}" sim example-${name}-sim)
  gpubuf_add_test("example ${name}" gpu example-${name}-gpu)
  add_dependencies(interop-examples example-${name}-gpu)
endforeach()

gpubuf_add_interop_example(ipc.cpp)
gpubuf_add_interop_example(sanitizer.cu)
gpubuf_add_interop_example(share.cpp)
gpubuf_add_interop_example(thrust_sort.cu)

if(GPUBUF_DLPACK_INCLUDE_DIR)
  gpubuf_add_python_example(dlpack_module gpubuf_interop_dependencies)
endif()

find_path(GPUBUF_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(GPUBUF_NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(GPUBUF_NCCL_INCLUDE_DIR AND GPUBUF_NCCL_LIBRARY)
  gpubuf_add_interop_example(nccl_all_reduce.cpp "${GPUBUF_NCCL_LIBRARY}")
  target_include_directories(example-nccl_all_reduce-gpu
    SYSTEM PRIVATE "${GPUBUF_NCCL_INCLUDE_DIR}")
endif()

# RMM is found as the benchmark finds it. Its own CCCL, in rapids/, is new enough for cuda::buffer.
set(roots ${GPUBUF_RMM_ROOT} $ENV{GPUBUF_RMM_ROOT})
find_path(GPUBUF_RMM_INCLUDE_DIR rmm/device_uvector.hpp HINTS ${roots} PATH_SUFFIXES include)
foreach(library rmm rapids_logger)
  find_library(GPUBUF_${library}_LIBRARY ${library} HINTS ${roots} PATH_SUFFIXES lib lib64)
endforeach()
if(GPUBUF_RMM_INCLUDE_DIR AND GPUBUF_rmm_LIBRARY AND GPUBUF_rapids_logger_LIBRARY)
  set(rmm_headers "${GPUBUF_RMM_INCLUDE_DIR}/rapids" "${GPUBUF_RMM_INCLUDE_DIR}")
  set(rmm_libraries -Wl,--push-state,--no-as-needed
    "${GPUBUF_rmm_LIBRARY}" "${GPUBUF_rapids_logger_LIBRARY}" -Wl,--pop-state ${CMAKE_DL_LIBS})
  gpubuf_add_interop_example(rmm.cpp ${rmm_libraries})
  gpubuf_add_interop_example(cuda_buffer.cpp ${CMAKE_DL_LIBS})

  # This one calls no CUDA function through RMM's library, and so runs on the simulator too.
  gpubuf_add_program(example-rmm_spill rmm_spill.cpp)
  foreach(runtime sim gpu)
    target_link_libraries(example-rmm_spill-${runtime} PRIVATE ${rmm_libraries})
    gpubuf_add_test("example rmm_spill" ${runtime} example-rmm_spill-${runtime})
  endforeach()
  add_dependencies(interop-examples example-rmm_spill-gpu)

  foreach(target example-rmm-gpu example-cuda_buffer-gpu example-rmm_spill-objects)
    target_include_directories(${target} SYSTEM BEFORE PRIVATE ${rmm_headers})
  endforeach()
  add_subdirectory("${gpubuf_SOURCE_DIR}/test/interop/rmm" rmm-tests)
elseif(EXISTS "${GPUBUF_CCCL_INCLUDE_DIR}/cuda/buffer")
  # CCCL 3.2 compiles this header with nvcc, or with g++ 13 and later.
  set_source_files_properties(cuda_buffer.cpp PROPERTIES LANGUAGE CUDA)
  gpubuf_add_interop_example(cuda_buffer.cpp gpubuf_interop_dependencies ${CMAKE_DL_LIBS})
endif()

# The pool can tell compute-sanitizer about its blocks only if the toolkit has this header.
find_program(GPUBUF_COMPUTE_SANITIZER compute-sanitizer HINTS ${CUDAToolkit_BIN_DIR})
find_path(GPUBUF_NVTX_MEMORY_INCLUDE_DIR nvtx3/nvToolsExtMem.h
  PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH)
if(GPUBUF_COMPUTE_SANITIZER AND GPUBUF_NVTX_MEMORY_INCLUDE_DIR)
  foreach(entry IN ITEMS "correct;ERROR SUMMARY: 0 errors" "overrun;Invalid __global__ write"
                         "use-after-free;Invalid __global__ write")
    list(POP_FRONT entry mode expected)
    set(name "gpu: compute-sanitizer judges the ${mode} program")
    add_test(NAME "${name}" COMMAND "${gpubuf_SOURCE_DIR}/test/cmake/with-gpu"
      "${GPUBUF_COMPUTE_SANITIZER}" $<TARGET_FILE:example-sanitizer-gpu> ${mode})
    set_tests_properties("${name}" PROPERTIES LABELS gpu TIMEOUT 120 RESOURCE_LOCK gpu
      SKIP_RETURN_CODE 77 PASS_REGULAR_EXPRESSION "${expected}")
  endforeach()
endif()
