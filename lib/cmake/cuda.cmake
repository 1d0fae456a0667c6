# "all" is machine code for every architecture that the toolkit knows, and PTX for later ones.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES all)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12.2 REQUIRED)

# CMake learnt nvcc's flag for C++20 in 3.25.2; Debian 12 has 3.25.1.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)

# The shared runtime comes with gpubuf::gpubuf; CMake would add the static one beside it.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
