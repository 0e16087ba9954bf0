# shellcheck shell=bash
# Sourced by tools/ab, nightly, gpus and slurm, and by the merge.sh that tools/slurm submits.
# shellcheck source=tools/lib/python.sh
source "$(dirname "${BASH_SOURCE[0]}")/python.sh"

# exec_gate_tool TOOL [ARGUMENT...]. On a new machine, Python comes with the build's packages.
exec_gate_tool() {
  find_python 8 || "$root/tools/setup" build || true
  exec_tool 8 "$@"
}

# merge_shards DIR [FLAG...]
merge_shards() { exec_tool 8 "slurm merge" "$@"; }
