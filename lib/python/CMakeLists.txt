# The extension gpubuf._core. It holds the library and a CUDA runtime, and so needs only the driver.
option(GPUBUF_PYTHON_SIMULATOR "Link the extension with the simulator in place of CUDA" OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources are compiled in this folder, and are not ours to warn about.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(CMAKE_PCH_WARN_INVALID OFF)

gpubuf_glob(sources *.cpp)
nanobind_add_module(gpubuf-python NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN gpubuf ${sources})
target_compile_options(gpubuf-python PRIVATE "${warnings}")
target_include_directories(gpubuf-python PRIVATE ..)
target_precompile_headers(gpubuf-python PRIVATE <nanobind/nanobind.h> <algorithm> <filesystem>
  <functional> <map> <memory> <mutex> <ranges> <string> <vector> <cuda_runtime_api.h>)

target_link_libraries(gpubuf-python PRIVATE gpubuf_core ${CMAKE_DL_LIBS})
if(GPUBUF_PYTHON_SIMULATOR)
  target_link_libraries(gpubuf-python PRIVATE gpubuf_simulator)
  set(exports "${CMAKE_CURRENT_SOURCE_DIR}/simulator.map")
else()
  target_link_libraries(gpubuf-python PRIVATE gpubuf_kernels CUDA::cudart_static)
  set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
endif()

# PyTorch's CUDA runtime and this one must not take each other's calls.
target_link_options(gpubuf-python PRIVATE
  LINKER:-z,nodelete LINKER:-Bsymbolic "LINKER:--version-script=${exports}")
set_target_properties(gpubuf-python PROPERTIES OUTPUT_NAME _core LINK_DEPENDS "${exports}")

install(TARGETS gpubuf-python LIBRARY DESTINATION gpubuf COMPONENT python EXCLUDE_FROM_ALL)
