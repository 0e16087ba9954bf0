# shellcheck shell=bash
# Sourced by the scripts for a GPU host. They build and install nothing.
# shellcheck source=tools/lib/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
program=$build/bin/sdpa-bench

if [[ ! -x $program ]]; then
  say "There is no $program: run tools/build first."
  exit 2
fi

require_gpu() {
  "$program" backends --device cuda --backend math >&2 && return
  # It may be `math` alone that is missing.
  for backend in efficient torch.auto; do
    "$program" backends --device cuda --backend $backend &>/dev/null && return
  done
  say "There is no usable GPU, so nothing was run."
  exit 1
}

require_python() {
  "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && return
  say "$1 is not Python 3.10 or later: name one in SDPA_PYTHON."
  exit 2
}
