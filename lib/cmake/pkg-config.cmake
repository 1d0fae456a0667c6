# The .pc files. Their paths start from where they lie, so an installed prefix can be moved.

# gpubuf_install_pc(NAME TARGET DESCRIPTION)
function(gpubuf_install_pc name target description)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX
    BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" OUTPUT_VARIABLE prefix)
  string(REGEX REPLACE "/$" "" prefix "\${pcfiledir}/${prefix}")
  # A folder that was given as an absolute path stays one.
  set(libdir [[${prefix}]])
  set(includedir [[${prefix}]])
  cmake_path(APPEND libdir "${CMAKE_INSTALL_LIBDIR}")
  cmake_path(APPEND includedir "${CMAKE_INSTALL_INCLUDEDIR}")

  set(variables "")
  set(libraries ${gpubuf_cxx_runtime})
  if(NOT BUILD_SHARED_LIBS)
    list(APPEND libraries ${CMAKE_DL_LIBS} pthread)
  endif()
  list(TRANSFORM libraries PREPEND -l)
  if(NOT BUILD_SHARED_LIBS AND target STREQUAL "gpubuf")
    cmake_path(GET CUDA_cudart_LIBRARY PARENT_PATH cuda_libraries)
    set(variables "cudalibdir=${cuda_libraries}\n")
    list(PREPEND libraries [[-L${cudalibdir}]] -lcudart)
  endif()
  list(PREPEND libraries -l${target})
  list(JOIN libraries " " libraries)

  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/gpubuf.pc.in" ${name}.pc @ONLY)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/${name}.pc"
    DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

gpubuf_install_pc(gpubuf gpubuf "the C interface")
gpubuf_install_pc(gpubuf-sim gpubuf_sim "the C interface, on the simulator")
