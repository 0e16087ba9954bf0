#!/usr/bin/env bash
# pip.sh PYTHON: the set-up of a build under pip. It prints the variables for cmake/Pip.cmake.
set -euo pipefail
# shellcheck source=tools/lib/paths.sh
source "$(dirname "$0")/paths.sh"

# pip's own PYTHONPATH would hide the packages of the environments that tools/setup makes.
unset PYTHONPATH
PATH=$(dirname "$1"):$PATH
# The kernels take minutes, so they are built only for a GPU, or on request.
[[ ${SDPA_CUDA:-} || $(cuda_of_gpu) ]] || export SDPA_CUDA=none
"$root/tools/setup" pip
use_toolchain
[[ ! -d $deps/patchelf ]] || PATH=$PATH:$deps/patchelf/bin
for name in PATH CC CXX LDFLAGS CMAKE_PREFIX_PATH SDPA_CUDA; do
  [[ ! -v $name ]] || echo "$name=${!name}"
done
