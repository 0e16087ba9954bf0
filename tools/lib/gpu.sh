# shellcheck shell=bash
# Sourced by the scripts for a GPU host.
# shellcheck source=tools/lib/python.sh
source "$(dirname "${BASH_SOURCE[0]}")/python.sh"
program=$build/bin/sdpa-bench

require_program() {
  [[ -x $program ]] && return
  say "There is no $program: run tools/build first."
  exit 2
}

require_gpu() {
  require_program
  "$program" backends --device cuda --backend math >&2 && return
  # It may be `math` alone that is missing.
  for backend in efficient torch.auto; do
    "$program" backends --device cuda --backend $backend &>/dev/null && return
  done
  say "This build cannot use a GPU here, so nothing was run."
  exit 1
}

# Sets `python` to an interpreter, or to that of an environment's folder.
require_python() {
  python=$1
  [[ ! -d $python ]] || python=$python/bin/python
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && return
  say "$1 is not Python 3.10 or later: name one in SDPA_PYTHON."
  exit 2
}
