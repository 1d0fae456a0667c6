# Writes toolchain.sh, which tells the scripts in this folder where CMake found things.
block()
  set(folders "$<TARGET_PROPERTY:gpubuf_interop_dependencies,INTERFACE_INCLUDE_DIRECTORIES>")
  # Naming the compiler's own folder again would break #include_next.
  set(folders "$<FILTER:${folders};${CUDAToolkit_INCLUDE_DIRS},EXCLUDE,^(/usr/include)?$>")
  file(GENERATE OUTPUT toolchain.sh CONTENT "\
nvcc='${CMAKE_CUDA_COMPILER}'
includes=(-I '${PROJECT_SOURCE_DIR}/include' -isystem '$<JOIN:${folders},' -isystem '>')
has_dlpack=$<$<BOOL:${GPUBUF_DLPACK_INCLUDE_DIR}>:yes>
")
endblock()
