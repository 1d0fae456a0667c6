# Inside another project every default is the quiet one, and none of its settings is changed.
option(GPUBUF_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})
option(GPUBUF_FETCH_DEPENDENCIES "Download what is not installed" ${PROJECT_IS_TOP_LEVEL})
option(GPUBUF_STRICT "Turn warnings on, as errors" OFF)

set(gpubuf_testing OFF)
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build shared libraries" ON)
  option(BUILD_TESTING "Build the tests, examples and benchmarks" ON)
  set(gpubuf_testing ${BUILD_TESTING})
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
elseif(NOT DEFINED BUILD_SHARED_LIBS)
  set(BUILD_SHARED_LIBS ON)
endif()

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
