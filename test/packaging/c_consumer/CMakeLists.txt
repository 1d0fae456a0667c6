# A user's project that knows no C++. SOURCE is its program.
cmake_minimum_required(VERSION 3.25...4.0)
project(c_consumer LANGUAGES C)

find_package(gpubuf REQUIRED PATHS "${FROM}" NO_DEFAULT_PATH)
foreach(library c c_sim)
  add_executable(with-${library} "${SOURCE}")
  target_link_libraries(with-${library} PRIVATE gpubuf::${library})
endforeach()
