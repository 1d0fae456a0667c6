include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
include("${CMAKE_CURRENT_LIST_DIR}/pkg-config.cmake")

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/gpubuf")
install(TARGETS gpubuf gpubuf_sim gpubuf_c gpubuf_c_sim gpubuf_headers EXPORT gpubuf-targets
  INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/gpubuf TYPE INCLUDE)
install(EXPORT gpubuf-targets NAMESPACE gpubuf:: DESTINATION "${package_dir}")

write_basic_package_version_file(gpubuf-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES lib/cmake/gpubuf-config.cmake "${PROJECT_BINARY_DIR}/gpubuf-config-version.cmake"
  DESTINATION "${package_dir}")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME
    "gpubuf-${PROJECT_VERSION}-cuda${CUDAToolkit_VERSION_MAJOR}-${CMAKE_SYSTEM_PROCESSOR}")
  include(CPack)
endif()
