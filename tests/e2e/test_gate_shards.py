"""Large sweeps: over the devices of a host, and through a real Slurm."""

import json

import pytest
from conftest import Outcome, execute, require
from scratch import ON_CPU, Repository, finish, wait_until
from slurm import Slurm

SWEEP = """
name: sweep
backends: [flash, {name: other, use: flash}]
measure: {threads: 1, min_rounds: 3, max_rounds: 3}
sweeps: [{name: all, heads: 2, head_dim: 32, seq: [16, 32, 48, 64], causal: [false, true]}]
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("shards") / "it's a repository")
    (repository.folder / "sweep.yaml").write_text(SWEEP)
    return repository


@pytest.fixture(scope="module")
def single(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("single")
    outcome = execute(repository.folder / "sweep.yaml", *ON_CPU, folder=folder)
    assert len(outcome.results) == 16
    return contents(folder)


@pytest.fixture(scope="module")
def slurm():
    require("/usr/sbin/munged", "/usr/sbin/slurmctld", "/usr/sbin/slurmd", "sbatch")
    with Slurm() as cluster:
        yield cluster


def contents(folder):
    results = Outcome(0, "", "", folder).results
    return sorted((r["id"], r["backend"], r["status"], r["flops"]["useful"]) for r in results)


def test_each_device_takes_a_shard(repository, single, tmp_path):
    arguments = ("--devices", "cpu,cpu,cpu", "--out", tmp_path)
    assert repository.run("gpus", *arguments, "no-such.yaml").status == 2
    assert repository.run("gpus", *arguments, "sweep.yaml").status == 0
    more = repository.run("gpus", *arguments, "--devices=cpu,cpu,cpu,cpu", "--resume", "sweep.yaml")
    assert (more.status, "in 3 shards" in more.stderr) == (2, True)
    assert not (tmp_path / "shards/3").exists()
    assert contents(tmp_path) == single
    assert all(contents(tmp_path / "shards" / str(index)) for index in range(3))
    assert "add --resume" in repository.run("gpus", *arguments, "sweep.yaml").stderr
    assert repository.run("gpus", *arguments, "sweep.yaml", "--resume").status == 0


def journal_of(out, shard):
    path = out / "shards" / str(shard) / "journal.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [r for line in lines[1:] if line.endswith("\n") for r in json.loads(line)["results"]]


def test_slurm_resumes_a_killed_job_and_merges(repository, single, slurm, tmp_path):
    out = tmp_path / "100% $out"
    longer = ("--set", "measure.min_rounds=25", "--set", "measure.max_rounds=25")
    arguments = ("--shards", "2", "--out", out, "--wait", "sweep.yaml", *ON_CPU, *longer)
    submitted = repository.start("slurm", *arguments, env=slurm.env)
    wait_until(lambda: journal_of(out, 0), submitted)
    job = slurm.command("squeue", "--noheader", "--name=sdpa-bench", "--format=%F").split()[0]
    slurm.command("scontrol", "requeue", f"{job}_0")
    early = journal_of(out, 0)
    wait_until(lambda: slurm.command("squeue", "-h", f"--job={job}_0", "--format=%T") == "PENDING")
    assert len(journal_of(out, 0)) < 8
    # Slurm refuses a job that starts in the second in which it was killed.
    slurm.command("scontrol", "update", f"JobId={job}_0", "StartTime=now+2")

    outcome = finish(submitted, out)
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    assert contents(out) == single
    kept = [result["time_us"]["rounds"] for result in outcome.results]
    assert all(result["time_us"]["rounds"] in kept for result in early)
    assert "REQUEUE" in (out / "shards/0.log").read_text()


def test_slurm_refuses_to_add_shards_of_another_count(repository, slurm, tmp_path):
    arguments = ("--out", tmp_path, "sweep.yaml")
    assert repository.run("gpus", "--devices", "cpu,cpu", *arguments).status == 0
    more = repository.run("slurm", "--shards", "3", *arguments, env=slurm.env)
    assert (more.status, "in 2 shards" in more.stderr) == (2, True)
    assert not (tmp_path / "shard.sh").exists()


def test_the_merge_names_a_shard_that_never_ran(repository, slurm, tmp_path):
    arguments = ("--shards", "3", "--out", tmp_path, "--wait", "sweep.yaml", *ON_CPU)
    outcome = repository.run("slurm", *arguments, "--sbatch", "--array=0,2", env=slurm.env)
    assert outcome.status == 1
    assert "missing shard 1/3" in outcome.stdout
    (tmp_path / "shards/0/journal.jsonl").write_text("not a journal")
    refused = repository.run("slurm", *arguments, env=slurm.env)
    assert refused.status == 1 and "shard 0/3 is missing" in refused.stdout
    other = repository.run("slurm", *arguments, "--causal", env=slurm.env)
    assert other.status == 2 and "another command" in other.stderr
