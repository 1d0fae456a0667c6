# Sourced by dev: what is not installed comes from conda-forge, into .deps. With no conda client,
# CMake downloads the libraries by itself.
deps=$root/.deps
export PATH=$deps/env/bin:$PATH
export CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}$deps/env

have() { command -v "$1" >/dev/null; }

die() {
  echo "dev: $*" >&2
  exit 1
}

conda_client() { command -v micromamba || command -v mamba || command -v conda; }

# conda_install PREFIX PACKAGE...
conda_install() {
  local prefix=$1 verb=create client
  shift
  client=$(conda_client) || return
  if [[ -d $prefix/conda-meta ]]; then verb=install; fi
  echo "dev: installing $* into $prefix" >&2
  "$client" "$verb" --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$@" >&2
}

# use_conda_cuda VERSION: nvcc and the runtime, without conda's host compiler.
use_conda_cuda() {
  export CUDACXX=$deps/cuda-$1/bin/nvcc
  [[ -x $CUDACXX ]] || conda_install "$deps/cuda-$1" "cuda-version=$1" cuda-nvcc-impl ||
    die "could not get CUDA $1: that takes micromamba, mamba or conda, and a network"
}

provide_nvcc() {
  local usual=${CUDA_HOME:-/usr/local/cuda}/bin/nvcc
  if [[ -n ${CUDACXX:-} ]] || have nvcc; then
    return
  elif [[ -x $usual ]]; then
    export CUDACXX=$usual
  else
    echo "dev: found no CUDA toolkit; if you have one, set CUDACXX to its nvcc" >&2
    use_conda_cuda 12.9  # runs on every driver for CUDA 12 or later
  fi
}

provide_cmake() {
  local version=0
  if have cmake; then version=$(cmake --version | sed -n '1s/.* //p'); fi
  printf '%s\n' 3.25 "$version" | sort --version-sort --check=quiet ||
    conda_install "$deps/env" cmake || die "CMake 3.25 or later is needed"
  have ninja || conda_install "$deps/env" ninja || die "Ninja is needed"
  hash -r
}

provide_libraries() {
  conda_client >/dev/null || return 0
  local probe missing
  probe=$(mktemp -d)
  cmake -G Ninja -S "$root/.ci/missing" -B "$probe" >/dev/null
  read -ra missing <"$probe/missing.txt"
  rm -r "$probe"
  ((${#missing[@]} == 0)) || conda_install "$deps/env" "${missing[@]}" ||
    echo "dev: going on without conda-forge's ${missing[*]}" >&2
}

# Last on the PATH, so that the Python which comes with them hides no other.
provide_python_linters() {
  PATH=$PATH:$deps/python-linters/bin
  if have ruff && have mypy; then return; fi
  conda_install "$deps/python-linters" ruff mypy || die "ruff and mypy are needed"
}

# For the test against Python's safetensors, which is skipped without them.
provide_safetensors() {
  if python3 -c 'import numpy, safetensors' 2>/dev/null; then return; fi
  export GPUBUF_TEST_PYTHON=$deps/python-tests/bin/python
  [[ -x $GPUBUF_TEST_PYTHON ]] || conda_install "$deps/python-tests" safetensors numpy ||
    die "Python's safetensors and NumPy are needed"
}

# Sets $python to one that can build and test the Python package. PyTorch and CuPy are optional.
provide_python() {
  local modules='pip, nanobind, scikit_build_core, pytest, numpy, tqdm, safetensors'
  python=${GPUBUF_WHEEL_PYTHON:-python3}
  if [[ -n ${GPUBUF_WHEEL_PYTHON:-} ]] || "$python" -c "import $modules" 2>/dev/null; then return; fi
  python=$deps/python-package/bin/python
  [[ -x $python ]] || conda_install "$deps/python-package" python=3.12 pip nanobind \
    scikit-build-core pytest numpy tqdm safetensors || die "a Python with $modules is needed"
}

provide_dependencies() {
  have "${CXX:-c++}" || die "a C++20 compiler is needed: g++ 12 or later"
  provide_nvcc
  provide_cmake
  provide_libraries
}
