# gpubuf::c and gpubuf::c_sim: the same libraries, for code that includes only <gpubuf/gpubuf.h>.
# They ask for neither C++20 nor CUDA's headers.

# What a C compiler's link lacks for a static gpubuf.
set(gpubuf_cxx_runtime "")
if(NOT BUILD_SHARED_LIBS)
  set(gpubuf_cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(FILTER gpubuf_cxx_runtime INCLUDE REGEX "^((std)?c\\+\\+|m)$")
endif()

function(gpubuf_add_c_library name library)
  add_library(gpubuf_${name} INTERFACE)
  add_library(gpubuf::${name} ALIAS gpubuf_${name})
  set_target_properties(gpubuf_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(gpubuf_${name} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
  target_link_libraries(gpubuf_${name} INTERFACE $<LINK_ONLY:${library}> ${gpubuf_cxx_runtime})
endfunction()

gpubuf_add_c_library(c gpubuf)
gpubuf_add_c_library(c_sim gpubuf_sim)
