# A user's project, with no CUDA compiler enabled. VIA says how it gets gpubuf, and FROM where.
cmake_minimum_required(VERSION 3.25...4.0)
project(consumer LANGUAGES CXX)
include(CTest)

if(VIA STREQUAL "find_package")
  # A release stands in for every earlier one, and for no later one.
  foreach(later 0.4 1.0)
    find_package(gpubuf ${later} QUIET PATHS "${FROM}" NO_DEFAULT_PATH)
    if(gpubuf_FOUND)
      message(FATAL_ERROR "gpubuf ${gpubuf_VERSION} was accepted as version ${later}")
    endif()
  endforeach()
  foreach(release 0.1 0.2 0.3)
    find_package(gpubuf ${release} REQUIRED PATHS "${FROM}" NO_DEFAULT_PATH)
  endforeach()
elseif(VIA STREQUAL "FetchContent")
  include(FetchContent)
  FetchContent_Declare(gpubuf GIT_REPOSITORY "${FROM}" GIT_TAG main)
  FetchContent_MakeAvailable(gpubuf)
else()
  add_subdirectory("${FROM}" _deps/gpubuf-build)  # where FetchContent builds, to share its objects
endif()

foreach(library gpubuf sim)
  add_executable(with-${library} main.cpp)
  target_link_libraries(with-${library} PRIVATE gpubuf::${library})
endforeach()
