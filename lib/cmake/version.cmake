# Sets gpubuf_version from the public header, its one home.
block(PROPAGATE gpubuf_version)
  set(header "${CMAKE_CURRENT_SOURCE_DIR}/include/gpubuf/version.hpp")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
  file(STRINGS "${header}" parts REGEX "^#define GPUBUF_VERSION_(MAJOR|MINOR|PATCH) ")
  list(TRANSFORM parts REPLACE "^.* " "")
  list(JOIN parts "." gpubuf_version)
endblock()
