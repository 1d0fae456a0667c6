# Helpers for the folders' own CMakeLists.txt.

# With a header among its sources, CMake accepts a target whose globs match nothing.
set(gpubuf_any_header "${PROJECT_SOURCE_DIR}/include/gpubuf/version.hpp")

# gpubuf_glob(VARIABLE PATTERN...): a new file is picked up by the next build.
function(gpubuf_glob variable)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

# gpubuf_add_objects(TARGET SOURCE...): compiled once, for linking against either runtime.
function(gpubuf_add_objects target)
  add_library(${target} OBJECT ${ARGN} "${gpubuf_any_header}")
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${target} PUBLIC gpubuf_headers)
endfunction()
