# shellcheck shell=bash disable=SC2034,SC2154
# Sourced by tools/ab, nightly, gpus and slurm, each of which sets `usage`.
# shellcheck source=tools/lib/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
program=$build/bin/sdpa-bench
refusal_status=2

refuse() {
  say "tools/$(basename "$0"): $*"
  exit "$refusal_status"
}

refuse_foreign() { refuse "$1 was not written by this script; move it, or choose another folder"; }

# claim_for_shards DIR [NAME...]: refuses a folder in which the merge, or these files, would replace
# what an earlier command of this kind did not write.
claim_for_shards() {
  local name
  [[ -d $1/shards ]] && return
  for name in results.json journal.jsonl "${@:2}"; do
    [[ ! -e $1/$name ]] || refuse_foreign "$1/$name"
  done
}

# read_options "NAME..." ARGUMENT...: puts the value of each --NAME into the variable NAME, or adds
# it where that is an array. A variable that is `false` is a switch. All else goes into `flags`.
read_options() {
  local names=" $1 " key name
  shift
  flags=()
  while (($#)); do
    key=${1%%=*}
    name=${key#--}
    name=${name//-/_}
    if [[ $1 == -h || $1 == --help ]]; then
      printf '%s\n' "$usage"
      exit 0
    elif [[ $key == --* && $names == *" $name "* ]]; then
      local -n option=$name
      if [[ $1 == *=* ]]; then
        set -- "$key" "${1#*=}" "${@:2}"
      elif [[ ${option-} == false ]]; then
        set -- "$key" true "${@:2}"
      fi
      [[ ${2-} ]] || refuse "$key needs a value"
      if [[ $(declare -p "$name") == 'declare -a'* ]]; then option+=("$2"); else printf -v "$name" %s "$2"; fi
      shift
    else
      flags+=("$1")
    fi
    shift
  done
}

# Held until this script and all that it started have ended.
take_lock() {
  exec 8>>"$1"
  flock --nonblock 8 || { say "Waiting for another run that holds $1" && flock 8; }
}

# copy_backends BUILD DIR: makes DIR a folder that --against takes.
copy_backends() {
  mkdir -p "$2/lib/sdpa-bench"
  cp -r "$1/lib/sdpa-bench/backends" "$2/lib/sdpa-bench/"
}

# merge_shards DIR [FLAG...]: merges DIR/shards/* into DIR, with those of the run's flags that bear on
# reports. The report names the shards that are missing.
merge_shards() {
  local found=() file flag kept=()
  for file in "$1"/shards/*/results.json; do
    # Those of a shard that was refused or never ran may be of other code.
    [[ -f $file && ! -e ${file%/*}.pending ]] && found+=("$file")
  done
  for flag in "${@:2}"; do
    [[ $flag == --allow-inconclusive || $flag == --with-names ]] && kept+=("$flag")
  done
  if ((${#found[@]} == 0)); then
    say "No shard has run. Their logs are in $1/shards."
    return 1
  fi
  "$program" report "${found[@]}" --out "$1" --force "${kept[@]}"
}
