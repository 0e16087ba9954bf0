# shellcheck shell=bash
# Sourced by the scripts whose logic is in python/sdpa_bench/tools.
# shellcheck source=tools/lib/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"

# find_python MINOR: sets `python` to a Python 3.MINOR or later.
find_python() {
  local named=${SDPA_PYTHON:-python3}
  [[ ! -d $named ]] || named=$named/bin/python
  for python in python3 "$deps/toolchain/bin/python3" "$named"; do
    "$python" -IS -c "import sys; sys.exit(sys.version_info < (3, $1))" 2>/dev/null && return
  done
  return 1
}

# exec_tool MINOR TOOL [ARGUMENT...]. Its flags keep the current folder, PYTHONPATH and installed
# packages out of the tool's imports, and __pycache__ out of the checkout, with no variable set.
exec_tool() {
  find_python "$1" || { say "tools/$2: needs Python 3.$1 or later, as python3 or in SDPA_PYTHON" && exit 255; }
  [[ -e /proc/$$/fd/2 ]] || exec 2>/dev/null # or the first file that is opened would become stderr
  exec "$python" -ISB "$root/python/sdpa_bench/tools/__main__.py" "$root" "$build" "${@:2}"
}
