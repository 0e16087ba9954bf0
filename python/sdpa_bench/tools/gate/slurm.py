"""tools/slurm: a sweep as a Slurm job array, and a merge that depends on it."""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path

from ..checkout import Checkout
from ..process import Refusal, capture, run, say, show
from . import shards
from .options import Options, read_options

USAGE = """\
Usage: tools/slurm --shards N --out DIR [--sbatch OPTION]... [--merge-sbatch OPTION]... [--wait]
                   CONFIG [FLAGS OF sdpa-bench...]

Submits N shards, with each --sbatch option (such as --gpus=1), and a job that merges them into DIR.
The same command again runs only what is missing. --wait returns the merge's exit status.
The checkout and DIR must be on a file system that the nodes share."""

# A requeued job starts this script again, and --resume keeps what its journal has.
# Its text also tells one command from another: a change here makes every existing DIR be refused.
SHARD_SCRIPT = """\
#!/usr/bin/env bash
trap : TERM # the program gets it too, and writes what it has
folder={folders}$SLURM_ARRAY_TASK_ID
 {command} --resume --shard "$SLURM_ARRAY_TASK_ID/{count}" --out "$folder"
status=$?
((status == 2 || status > 3)) || rm -f "$folder.pending"
exit $status
"""
MERGE_SCRIPT = """\
#!/usr/bin/env bash
source {library}
merge_shards {arguments}
"""


def quoted(*words: str | Path) -> str:
    """By the shell that will read them."""
    status, text = capture(["bash", "-c", 'printf " %q" "$@"', "bash", *words])
    if status:
        raise Refusal("bash could not quote the command")
    return text[1:]


def write_scripts(checkout: Checkout, out: Path, count: int, flags: list[str]) -> None:
    """Also marks every shard as pending, until its job has run."""
    command = quoted(checkout.program, *flags)
    text = SHARD_SCRIPT.format(folders=quoted(f"{out}/shards/"), command=command, count=count)
    script = out / "shard.sh"
    if script.is_file() and script.read_bytes() != os.fsencode(text):
        raise Refusal(f"{out} has the shards of another command, shard.sh; choose another --out")
    script.write_bytes(os.fsencode(text))
    library = quoted(checkout.root / "tools/lib/gate.sh")
    text = MERGE_SCRIPT.format(library=library, arguments=quoted(out, *flags))
    (out / "merge.sh").write_bytes(os.fsencode(text))
    for index in range(count):
        (out / f"shards/{index}.pending").write_bytes(b"")


def submit(out: Path, count: int, options: Options) -> int:
    logs = str(out).replace("%", "%%")  # sbatch expands % in a log's name
    array = ["--parsable", "--job-name=sdpa-bench", f"--array=0-{count - 1}", "--requeue"]
    array += ["--open-mode=append", f"--output={logs}/shards/%a.log", *options.every("--sbatch")]
    status, answer = capture(["sbatch", *array, out / "shard.sh"])
    if status:
        return status
    job = answer.partition(";")[0]
    say(f"Submitted {count} shards as job {job}. The merged report will be {out}/report.html.")

    # afterany: a shard with a wrong result fails, and the merge must report that too.
    merge = ["--job-name=sdpa-bench-merge", f"--dependency=afterany:{job}"]
    merge += [f"--output={logs}/merge.log", *options.every("--merge-sbatch")]
    waits = options.is_on("--wait")
    log = out / "merge.log"
    log.unlink(missing_ok=True)
    status = run(
        ["sbatch", *merge, *(["--wait"] if waits else []), out / "merge.sh"], stdout=sys.stderr
    )
    if waits and log.is_file():
        show(log.read_bytes(), sys.stdout)
    return status


def main(checkout: Checkout, arguments: list[str]) -> int:
    names = ["--shards", "--out", "--sbatch", "--merge-sbatch"]
    options = read_options(arguments, USAGE, names, ["--wait"])
    if not re.fullmatch("[1-9][0-9]*", options.last("--shards")):
        raise Refusal("--shards needs a number of 1 or more")
    count = int(options.last("--shards"))
    folder = options.required_folder("--out")
    if not options.flags:
        raise Refusal("name a config; see --help")
    if not shutil.which("sbatch"):
        raise Refusal("sbatch is not on the PATH")
    checkout.build_or_exit()

    shards.claim(folder, count, "shard.sh", "merge.sh", "merge.log")
    out = Path(folder).resolve()
    write_scripts(checkout, out, count, options.flags)
    return submit(out, count, options)
