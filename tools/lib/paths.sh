# shellcheck shell=bash disable=SC2034
# Sourced by the scripts in tools/: where things are.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$root/build
# What Debian lacks. Outside the checkout, so that clones share it. As in cmake/Options.cmake.
deps=${SDPA_DEPS:-${XDG_CACHE_HOME:-$HOME/.cache}/sdpa-bench}
test_python=$deps/python/bin/python

# Puts conda-forge's compilers and libraries first, where tools/setup has installed them.
use_toolchain() {
  [[ -f $deps/installed/build.conda ]] || return 0
  export PATH=$deps/toolchain/bin:$PATH CC=gcc CXX=g++
  # The libraries need a newer libstdc++ than the one that the compiler keeps for itself.
  export LDFLAGS="-L$deps/toolchain/lib ${LDFLAGS-}"
  export CMAKE_PREFIX_PATH=$deps/toolchain${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
}

# Prints the CUDA toolkit that a build would use now. See toolkit.py.
choose_toolkit() { python3 -B "$root/tools/lib/toolkit.py" "$deps" "${SDPA_CUDA:-}"; }

# Prints the major version of CUDA that the driver serves, where there is a GPU to use.
cuda_of_gpu() { python3 -B "$root/tools/lib/cuda_driver.py"; }

# Each may start PyTorch, and threads of its own.
test_workers() { echo $(($(nproc) < 8 ? $(nproc) : 8)); }

say() { printf '%s\n' "$*" >&2; }

lacks_pytorch() {
  [[ ! -v SDPA_PYTHON ]] &&
    ! python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' 2>/dev/null
}

# Where your own Python has no PyTorch, one that tools/setup installed serves: for the GPU if it can.
choose_python() {
  lacks_pytorch || return 0
  local peer
  peer=peer-cuda$(cuda_of_gpu || true)
  if [[ -f $deps/installed/$peer.pip ]]; then
    export SDPA_PYTHON=$deps/$peer/bin/python
  elif [[ -f $deps/installed/test.conda && -x $test_python ]]; then
    export SDPA_PYTHON=$test_python
  fi
}

# Into a folder, for whichever Python a GPU host has.
install_pytest() {
  say "Installing into $1: $(xargs <"$root/tools/packages/pack.pip")"
  "$deps/pip/bin/pip" install --quiet --no-compile --target "$1" --requirement "$root/tools/packages/pack.pip"
}
