# Read by ctest: turns a Catch2 binary into tests.
#
# A simulator case gets a process of its own. A process takes a second to start on a GPU, so there
# the cases run in a few shards; GPUBUF_GPU_SHARDS in the environment says how many (0: one a case).
function(gpubuf_discover runtime binary scripts)
  set(properties LABELS ${runtime} SKIP_RETURN_CODE 77)
  get_filename_component(suite "${binary}" NAME)
  set(shards 0)
  if(runtime STREQUAL "gpu")
    set(launcher "${scripts}/with-gpu")
    list(APPEND properties RESOURCE_LOCK gpu)
    set(shards 3)
    if(DEFINED ENV{GPUBUF_GPU_SHARDS})
      set(shards $ENV{GPUBUF_GPU_SHARDS})
    endif()
  endif()

  execute_process(COMMAND ${launcher} "${binary}" --list-tests --verbosity quiet --order decl
    OUTPUT_VARIABLE names OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET RESULT_VARIABLE failed)
  if(failed)
    # A test that fails or is skipped for the same reason, and shows it.
    add_test("${runtime}: ${suite} starts" ${launcher} "${binary}" --list-tests)
    set_tests_properties("${runtime}: ${suite} starts" PROPERTIES ${properties})
    return()
  endif()

  if(shards GREATER 0)
    set(timeout 600)
    set(names "")
    foreach(shard RANGE 1 ${shards})
      list(APPEND names "${suite}, shard ${shard} of ${shards}")
    endforeach()
  else()
    set(timeout 180)
    string(REGEX REPLACE "[][;\\]" "_" names "${names}")  # these would break a CMake list
    string(REPLACE "\n" ";" names "${names}")
  endif()

  # A case is picked by position, as a shard of one, since not every name survives Catch2's filter
  # syntax. Its exit code for "all skipped" can also mean four failures, so the summary is read.
  list(LENGTH names count)
  set(index 0)
  foreach(name IN LISTS names)
    add_test("${runtime}: ${name}" ${launcher} "${binary}"
      --order decl --shard-count ${count} --shard-index ${index})
    set_tests_properties("${runtime}: ${name}" PROPERTIES ${properties} TIMEOUT ${timeout}
      SKIP_REGULAR_EXPRESSION "\ntest cases: +[0-9]+ \\|( +0 passed \\|)? +[0-9]+ skipped\n")
    math(EXPR index "${index} + 1")
  endforeach()
endfunction()
