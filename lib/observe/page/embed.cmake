# Puts the page's files together into generated/snapshot_page.hpp, as the text before and after the
# place where to_html writes the data.
block()
  foreach(file page.html page.css common.js holders.js map.js history.js)
    set(path "${CMAKE_CURRENT_LIST_DIR}/${file}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    file(READ "${path}" ${file})
  endforeach()
  set(data [[)page";
inline constexpr const char* page_after_data = R"page(]])
  string(CONFIGURE "${page.html}" page @ONLY)
  file(CONFIGURE OUTPUT generated/snapshot_page.hpp @ONLY CONTENT [[#pragma once
namespace gpubuf::detail {
inline constexpr const char* page_before_data = R"page(@page@)page";
}
]])
endblock()
