# Sourced by dev: formatting, clang-tidy, ruff, mypy and the checks in test/structure.

# sources [PATH...]: the C, C++ and CUDA files there, or in the whole project.
sources() {
  (($#)) || set -- "$root"/{include,lib,test,bench,docs}
  find "$@" -type f \( -name '*.[ch]pp' -o -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' \) -exec realpath -s {} +
}

check_format() { sources "$@" | xargs -rd '\n' clang-format --dry-run --Werror; }

# Takes the .cpp files that the build compiles; a header is checked through those that include it.
# CUDA files are left out, since clang 14 cannot parse them against CUDA 13.
check_tidy() {
  sources "$@" | grep '\.cpp$' | "$root/.ci/tidy" "$(build_dir)" "$jobs"
  return "${PIPESTATUS[2]}"
}

# python_sources [PATH...]: the Python files there, less those that have no type annotations.
python_sources() {
  local untyped='bench/chart|test/bench/chart_test'
  untyped+='|docs/examples/interop/dlpack_round_trip'
  (($#)) || set -- "$root"
  find "$@" \( -name .git -o -name .deps -o -name build -o -path "$builds" \) -prune -o \
    -type f \( -name '*.py' -o -name '*.pyi' \) \
    -exec realpath -s --relative-to="$root" {} + |
    sed -E "\#^($untyped)\.py\$#d"
}

# ruff takes every file, and mypy those that are not tests. PyTorch need not be installed.
check_python() (
  mapfile -t files < <(python_sources "$@")
  ((${#files[@]})) || return 0
  provide_python_linters
  cd "$root"
  status=0
  ruff check --quiet --no-cache --config .ci/ruff.toml "${files[@]}" || status=1
  ruff format --quiet --diff --no-cache --config .ci/ruff.toml "${files[@]}" || status=1
  printf '%s\n' "${files[@]}" | sed '\#^test/#d' |
    MYPYPATH=lib/python xargs -rd '\n' mypy --strict --allow-untyped-calls --ignore-missing-imports \
      --no-error-summary --cache-dir "$(build_dir)/mypy" || status=1
  return $status
)

check_layers() { "$root/test/structure/layers"; }
check_snippets() { "$root/test/structure/snippets"; }
check_headers() { "$root/test/structure/headers" "$(build_dir)/test/toolchain.sh" "$jobs"; }
check_weight() { "$root/test/structure/weight" "$(build_dir)/test/toolchain.sh"; }

# lint [PATH...]: runs every check, even after one has failed.
lint() {
  local checks=(format python tidy) check failed=()
  (($#)) || checks=(format python layers snippets weight headers tidy)
  preset=lint
  GPUBUF_TEST_FILES='' configure
  if sources "$@" | grep "^$root/lib/python/" >/dev/null; then
    provide_python
    cmake -B "$(build_dir)" -S "$root" -DGPUBUF_BUILD_PYTHON=ON \
      "-DPython_EXECUTABLE=$(command -v "$python")" >/dev/null
  fi
  for check in "${checks[@]}"; do
    echo "lint: $check"
    "check_$check" "$@" || failed+=("$check")
  done
  ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
}
