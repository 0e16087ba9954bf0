"""Which shards are merged, and what tools/slurm writes."""

from pathlib import Path

import pytest
from sdpa_bench.tools.checkout import Checkout
from sdpa_bench.tools.gate import gpus, shards, slurm
from sdpa_bench.tools.process import Refusal

CHECKOUT = Checkout(Path("/a clone"), Path("/a clone/build"))


def test_only_shards_that_this_command_ran_are_merged(tmp_path):
    out = tmp_path / "[out]"
    for index in "012":
        (out / "shards" / index).mkdir(parents=True)
    assert shards.merge_arguments(str(out), []) is None
    for name in ("0/results.json", "1/results.json", "1.pending"):
        (out / "shards" / name).touch()
    arguments = shards.merge_arguments(str(out), ["a.yaml", "--with-names", "--quick"])
    merged = f"{out}/shards/0/results.json"
    assert arguments == ["report", merged, "--out", str(out), "--force", "--with-names"]


def test_a_merge_of_nothing_fails(tmp_path, capfd):
    assert shards.merge(Path("true"), str(tmp_path), []) == 1
    assert "No shard has run" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["results.json", "journal.jsonl", "merge.log"])
def test_files_are_replaced_only_beside_shards(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(Refusal, match=f"{name} was not written by this script"):
        shards.claim(str(tmp_path), 2, "merge.log")
    (tmp_path / "shards").mkdir()
    shards.claim(str(tmp_path), 2, "merge.log")


def test_every_gpu_up_to_the_first_gap_is_chosen(tmp_path):
    program = tmp_path / "program"
    program.write_text('#!/bin/sh\n[ "$3" != cuda:2 ]\n')
    program.chmod(0o755)
    assert gpus.choose_devices(program, "") == ["cuda:0", "cuda:1"]
    assert gpus.choose_devices(program, "cuda:3,cpu,") == ["cuda:3", "cpu"]


def test_a_folder_belongs_to_the_command_whose_shard_script_it_has(tmp_path):
    """The text is fixed, since the folders of unfinished sweeps hold it."""
    (tmp_path / "shards").mkdir()
    (tmp_path / "shard.sh").write_text(rf"""#!/usr/bin/env bash
trap : TERM # the program gets it too, and writes what it has
folder={tmp_path}/shards/$SLURM_ARRAY_TASK_ID
 /a\ clone/build/bin/sdpa-bench it\'s a\,b --resume --shard "$SLURM_ARRAY_TASK_ID/2" --out "$folder"
status=$?
((status == 2 || status > 3)) || rm -f "$folder.pending"
exit $status
""")
    with pytest.raises(Refusal, match="another command"):
        slurm.write_scripts(CHECKOUT, tmp_path, 3, ["it's", "a,b"])
    slurm.write_scripts(CHECKOUT, tmp_path, 2, ["it's", "a,b"])
    assert sorted(path.name for path in tmp_path.glob("shards/*")) == ["0.pending", "1.pending"]
