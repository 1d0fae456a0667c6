# Optional contenders. Each is compiled apart, since it brings its own CCCL or fmt, and is found by
# its files, since its CMake package would bring a second cudart or all of libtorch.

# gpubuf_add_peer(SOURCE HEADER LIBRARY...): the peer is named after SOURCE. Looks in
# GPUBUF_<NAME>_ROOT, a CMake or environment variable, and then in the usual places.
function(gpubuf_add_peer source header)
  cmake_path(GET source STEM name)
  string(TOUPPER ${name} upper)
  set(roots ${GPUBUF_${upper}_ROOT} $ENV{GPUBUF_${upper}_ROOT})
  find_path(GPUBUF_${upper}_INCLUDE_DIR ${header} HINTS ${roots} PATH_SUFFIXES include)
  set(needed "${GPUBUF_${upper}_INCLUDE_DIR}")
  foreach(library IN LISTS ARGN)
    find_library(GPUBUF_${library}_LIBRARY ${library} HINTS ${roots} PATH_SUFFIXES lib lib64)
    list(APPEND needed "${GPUBUF_${library}_LIBRARY}")
  endforeach()
  if(needed MATCHES "NOTFOUND")
    if(roots)
      message(FATAL_ERROR "GPUBUF_${upper}_ROOT (${roots}) lacks ${header} or a library of: ${ARGN}")
    endif()
    return()
  endif()

  message(STATUS "gpubuf-bench: comparing with ${name}")
  list(POP_FRONT needed include)
  set(target gpubuf-bench-${name})
  add_library(${target} OBJECT ${source})
  target_include_directories(${target} SYSTEM BEFORE PRIVATE "${include}")
  target_link_libraries(${target} PRIVATE gpubuf_headers)
  # The peers' libraries need each other, and only a direct dependency gets our run path.
  target_link_libraries(gpubuf-bench PRIVATE ${target}
    -Wl,--push-state,--no-as-needed ${needed} -Wl,--pop-state)
  target_compile_definitions(gpubuf-bench PRIVATE GPUBUF_BENCH_${upper})
endfunction()

gpubuf_add_peer(allocators/rmm.cpp rmm/mr/pool_memory_resource.hpp rmm rapids_logger)
if(TARGET gpubuf-bench-rmm)
  target_include_directories(gpubuf-bench-rmm SYSTEM BEFORE PRIVATE
    "${GPUBUF_RMM_INCLUDE_DIR}/rapids")
endif()

gpubuf_add_peer(allocators/torch.cpp c10/cuda/CUDACachingAllocator.h c10_cuda c10)

gpubuf_add_peer(files/kvikio.cpp kvikio/file_handle.hpp kvikio rapids_logger)
if(TARGET gpubuf-bench-kvikio)
  target_compile_definitions(gpubuf-bench-kvikio PRIVATE
    KVIKIO_CUFILE_FOUND KVIKIO_CUFILE_VERSION_API_FOUND KVIKIO_LIBCURL_FOUND)
endif()
