# Sourced by dev: configuring, building and testing one preset.
preset=${GPUBUF_PRESET:-release}
jobs=${GPUBUF_JOBS:-$(nproc)}
builds=$(realpath -m "${GPUBUF_BUILD_DIR:-$root/build}")

if have ccache; then
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
  export CCACHE_SLOPPINESS=pch_defines,time_macros
  export CCACHE_DEPEND=1  # or it would preprocess each file twice
fi

has_gpu() { "$root/test/cmake/with-gpu" true >/dev/null; }

build_dir() { echo "$builds/$preset"; }

configure() {
  [[ -f $(build_dir)/build.ninja ]] || provide_dependencies
  local options=("-DGPUBUF_TEST_FILES=${GPUBUF_TEST_FILES:-}")
  if has_gpu; then options+=(-DCMAKE_CUDA_ARCHITECTURES=native); fi
  cmake -S "$root" -B "$(build_dir)" --preset "$preset" "${options[@]}" >/dev/null
}

# build TARGET...
build() {
  configure
  cmake --build "$(build_dir)" --parallel "$jobs" --target "$@"
}

# run_tests [CTEST_ARG...]
run_tests() {
  # Tests ask for absurd sizes, and expect a failure that they can handle. TSan would pause for a
  # second in each of hundreds of exits. Many tests sleep, so one more runs than there are jobs.
  ASAN_OPTIONS=allocator_may_return_null=1:${ASAN_OPTIONS:-} \
    TSAN_OPTIONS=allocator_may_return_null=1:halt_on_error=1:atexit_sleep_ms=20:${TSAN_OPTIONS:-} \
    UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-} \
    ctest --test-dir "$(build_dir)" --parallel $((jobs + 1)) --output-on-failure \
      --no-tests=error "$@"
}
