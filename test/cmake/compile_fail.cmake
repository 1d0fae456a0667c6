# Each file must fail to compile, with the message on its first line: // error: REGEX
gpubuf_glob_tests(sources compile_fail/*.cpp)
set(includes "$<TARGET_PROPERTY:gpubuf-tests-objects,INCLUDE_DIRECTORIES>")
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_test(NAME "compile: ${name} is refused" COMMAND_EXPAND_LISTS
    COMMAND "${CMAKE_CURRENT_LIST_DIR}/expect-error" "${source}"
            "${CMAKE_CXX_COMPILER}" -std=c++20 "-I$<JOIN:${includes},;-I>")
  set_tests_properties("compile: ${name} is refused" PROPERTIES LABELS compile TIMEOUT 180)
endforeach()
