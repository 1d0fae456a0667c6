# Sourced by dev: formatting, clang-tidy and the checks in test/structure.

# sources [PATH...]: the C++ and CUDA files there, or in the whole project.
sources() {
  (($#)) || set -- "$root"/{include,lib,test,bench,docs}
  find "$@" -type f \( -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh' \) -exec realpath -s {} +
}

check_format() { sources "$@" | xargs -rd '\n' clang-format --dry-run --Werror; }

# Takes the .cpp files that the build compiles; a header is checked through those that include it.
# CUDA files are left out, since clang 14 cannot parse them against CUDA 13.
check_tidy() {
  sources "$@" | grep '\.cpp$' |
    grep -Fxf <(sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' "$(build_dir)/compile_commands.json") |
    xargs -rd '\n' -n 1 -P "$jobs" clang-tidy --quiet -p "$(build_dir)" \
      --header-filter="^$root/(include|lib|test|bench|docs)/" 2>&1 |
    grep -Ev '^[0-9]+ warnings? generated\.$'
  return "${PIPESTATUS[3]}"
}

check_layers() { "$root/test/structure/layers"; }
check_snippets() { "$root/test/structure/snippets"; }
check_headers() { "$root/test/structure/headers" "$(build_dir)/test/toolchain.sh" "$jobs"; }
check_weight() { "$root/test/structure/weight" "$(build_dir)/test/toolchain.sh"; }

# lint [PATH...]: runs every check, even after one has failed.
lint() {
  local checks=(format tidy) check failed=()
  (($#)) || checks=(format layers snippets weight headers tidy)
  preset=lint
  GPUBUF_TEST_FILES='' configure
  for check in "${checks[@]}"; do
    echo "lint: $check"
    "check_$check" "$@" || failed+=("$check")
  done
  ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
}
