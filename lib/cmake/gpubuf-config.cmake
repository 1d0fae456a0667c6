include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(CUDAToolkit)
include("${CMAKE_CURRENT_LIST_DIR}/gpubuf-targets.cmake")
