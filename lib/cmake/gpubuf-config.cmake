# FindThreads needs C or C++, and a static gpubuf links as C++. A project may have only CUDA.
if(CMAKE_CUDA_COMPILER_LOADED AND NOT CMAKE_CXX_COMPILER_LOADED)
  enable_language(CXX)
endif()

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(CUDAToolkit)
include("${CMAKE_CURRENT_LIST_DIR}/gpubuf-targets.cmake")
