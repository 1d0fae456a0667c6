# Sourced by dev: building the Python package as a user would, and testing it.

# Paths that are relative to the build folder let the wheel's build find the release preset's
# objects in ccache.
export CCACHE_BASEDIR=$root

# install_wheel sim|gpu: builds a wheel, and installs it into that folder of $builds/python.
install_wheel() {
  local folder=$builds/python/$1 simulator=OFF architectures=75
  if [[ $1 == sim ]]; then simulator=ON; fi
  if has_gpu; then architectures=native; fi
  rm -rf "$folder" "$folder-wheel"
  # To ccache, Python's g++ and CMake's c++ are two compilers.
  CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$jobs \
    "$python" -m pip wheel --quiet --no-deps --no-build-isolation \
    --wheel-dir "$folder-wheel" --config-settings "build-dir=$builds/python" \
    --config-settings cmake.define.GPUBUF_STRICT=ON \
    --config-settings "cmake.define.GPUBUF_PYTHON_SIMULATOR=$simulator" \
    --config-settings "cmake.define.CMAKE_CUDA_ARCHITECTURES=$architectures" "$root"
  "$python" -m pip install --quiet --no-deps --no-index --root-user-action ignore \
    --target "$folder" "$folder-wheel"/*.whl
}

# test_python [PYTEST_ARG...]: without a GPU, the real wheel takes the tests that need none.
test_python() {
  provide_dependencies
  provide_python
  local runtime
  for runtime in sim gpu; do
    install_wheel "$runtime"
    echo "python: the $runtime wheel"
    (cd "$root" && PYTHONPATH=$builds/python/$runtime "$python" -m pytest -q "$@")
  done
}
