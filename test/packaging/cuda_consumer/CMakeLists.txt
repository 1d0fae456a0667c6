# A user's project with a .cu file, which sets no standard. LANGUAGES says what it enables.
cmake_minimum_required(VERSION 3.25...4.0)
project(cuda_consumer LANGUAGES ${LANGUAGES})

find_package(gpubuf REQUIRED)
add_executable(app main.cu)
target_link_libraries(app PRIVATE gpubuf::gpubuf)
