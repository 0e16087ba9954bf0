"""`sdpa-bench report`: shards, runs side by side, and the output folder."""

import json
import re

import pytest
from conftest import execute
from made_up import report, result, run, said, table_of, timing


def shard(index, **fields):
    results = [
        result(name, us, case={"seq_q": 512 << index}) for name, us in (("a", 20), ("b", 10))
    ]
    return run(results, shard={"index": index, "count": 3}, **fields)


def whole(label, us=10, **fields):
    return run([result("a", us), result("b", 2 * us)], label=label, **fields)


def test_shards_merge_in_any_order(tmp_path):
    outcome = report(tmp_path, shard(2), shard(0), shard(1))
    assert outcome.status == 0
    assert [(r["case"]["seq_q"], r["backend"]) for r in outcome.results] == [
        (seq, name) for seq in (512, 1024, 2048) for name in "ab"
    ]
    assert outcome.run["shard"] is None


def test_missing_shards_are_named_and_can_be_added(tmp_path):
    partial = report(tmp_path, shard(1))
    assert partial.status == 1
    assert "missing shards 0/3 and 2/3" in said(partial)
    assert "missing shards 0/3 and 2/3" in (partial.folder / "report.md").read_text()
    completed = report(tmp_path, partial.run, shard(0), shard(2))
    assert (completed.status, len(completed.results)) == (0, 6)


def test_an_unfinished_shard_fails_the_merge_and_is_named(tmp_path):
    outcome = report(tmp_path, shard(0), shard(1, complete=False), shard(2))
    assert outcome.status == 1
    assert "FAULT: This run was interrupted" in said(outcome)
    assert re.findall(r"Shard (\S+) in .* is unfinished", outcome.stderr) == ["1/3"]
    assert report(tmp_path, outcome.run).status == 1
    assert report(tmp_path, outcome.run, whole("other"), flags=["--force"]).status == 1


def test_a_shard_given_twice_is_refused(tmp_path):
    outcome = report(tmp_path, shard(1), shard(1))
    assert outcome.status == 2
    assert "shard 1/3" in outcome.stderr
    assert not outcome.folder.exists()


def test_shards_of_different_plans_are_not_merged(tmp_path):
    outcome = report(tmp_path, shard(0), shard(1, plan="other"))
    assert len(outcome.run["parts"]) == 2
    assert outcome.status == 1


def test_like_runs_are_ranked_together_and_their_differences_named(tmp_path):
    new = whole("new", us=5)
    new["environment"]["commit"] = "def"
    outcome = report(tmp_path, whole("old"), new)
    assert "a@new wins, 2.00× as fast as" in said(outcome)
    assert "commit: abc (old), def (new)" in said(outcome)
    assert list(table_of(outcome).label) == ["old", "old", "new", "new"]


@pytest.mark.parametrize(
    ("key", "value"),
    [("cache", "warm"), ("load", "sustained"), ("launch", "graph"), ("threads", 8)],
)
def test_unlike_runs_are_ranked_apart(tmp_path, key, value):
    runs = [whole("x", measure={"threads": 2}), whole("y", 1, measure={"threads": 2, key: value})]
    for made in runs:
        made["environment"]["device_id"] = "cpu"
    outcome = report(tmp_path, *runs)
    table = table_of(outcome)
    assert list(table.place) == ["winner", "behind"] * 2
    assert list(table.speedup) == [1, 0.5] * 2
    assert f"{value} (y)" in said(outcome)


def test_runs_side_by_side_can_be_read_again_and_added_to(tmp_path):
    both = report(tmp_path, whole(""), whole("")).run
    assert [r["backend"] for r in both["results"]] == ["a@1", "b@1", "a@2", "b@2"]
    assert report(tmp_path, both).run == both
    three = report(tmp_path, both, whole("z"))
    assert [part["label"] for part in three.run["parts"]] == ["1", "2", "z"]
    assert len(three.results) == 6


def test_a_command_names_the_backend_and_conditions_of_its_own_run(tmp_path):
    faulty = run([result("a", status="wrong")], label="y", measure={"cache": "warm", "seed": 7})
    text = said(report(tmp_path, whole("x"), faulty)).replace("\\ ", "")
    assert "--backend a --device cuda:0 --set measure.cache=warm --set measure.seed=7" in text


def test_another_run_is_not_overwritten_unless_forced(tmp_path):
    first = report(tmp_path, whole("x")).run
    refused = report(tmp_path, whole("x", us=11))
    assert refused.status == 2
    assert "--force" in refused.stderr
    assert refused.run == first
    assert report(tmp_path, whole("x", us=11), flags=["--force"]).run != first


def test_a_run_is_reported_again_in_its_own_folder(tmp_path):
    folder = report(tmp_path, whole("x")).folder
    (folder / "report.html").unlink()
    assert execute("report", folder, "--baseline", "b").status == 0
    assert (folder / "report.html").exists()
    assert json.loads((folder / "results.json").read_text())["baseline"] == "b"
    assert execute("report", folder, "--baseline", "nobody").status == 2


def test_saved_tensors_are_found_from_the_new_folder(tmp_path):
    outcome = report(tmp_path, run([result("a", 1, tensors="tensors/a.safetensors")]))
    assert outcome.results[0]["tensors"] == "../tensors/a.safetensors"


@pytest.mark.parametrize("text", [None, "", "[]", '{"format_version": 1}'])
def test_a_bad_file_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "bad.json").write_text(text)
    outcome = execute("report", tmp_path / "bad.json", folder=tmp_path / "out")
    assert outcome.status == 2
    assert "bad.json" in outcome.stderr


def test_shards_that_ran_nothing_fail_together(tmp_path):
    shards = [shard(index) for index in range(3)]
    for entry in (entry for part in shards for entry in part["results"]):
        entry["status"] = "unsupported"
        del entry["time_us"]
    outcome = report(tmp_path, *shards)
    assert outcome.status == 1 and "nothing could be run" in outcome.stderr


@pytest.mark.parametrize(
    "other",
    [
        {"threshold": 0.05, "baseline": "a"},
        {"backends": [{"name": name, "use": name, "notes": {"torch": "9"}} for name in "ab"]},
    ],
)
def test_shards_with_another_gate_or_library_are_not_merged(tmp_path, other):
    outcome = report(tmp_path, shard(0), shard(1, **other), shard(2))
    assert (outcome.status, len(outcome.run["parts"])) == (1, 2)


def failed_gate(label):
    again = [timing(us) for us in (10, 20)]
    results = [result("a", 10, rechecks=again[:1]), result("b", 20, rechecks=again[1:])]
    return run(results, label=label, threshold=0.05, baseline="a")


def test_a_failed_gate_stays_failed(tmp_path):
    outcome = report(tmp_path, failed_gate("x"), whole("y"))
    assert outcome.status == 1 and "Regression gate of x FAILED: 1 slower" in said(outcome)
    turned = report(tmp_path, failed_gate("x"), flags=["--baseline", "b", "--force"])
    assert turned.status == 2 and "gate depends on its baseline" in turned.stderr


def test_replacing_a_run_leaves_none_of_its_files(tmp_path):
    folder = report(tmp_path, failed_gate("x")).folder
    assert (folder / "compare.json").exists()
    (folder / "results.json").rename(folder / "journal.jsonl")
    assert report(tmp_path, whole("y")).status == 2
    assert report(tmp_path, whole("y"), flags=["--force"]).status == 0
    assert not [*folder.glob("compare.*"), *folder.glob("journal.*")]
