"""How the gate's scripts split their arguments."""

import pytest
from sdpa_bench.tools.gate import ab
from sdpa_bench.tools.gate.options import read_options
from sdpa_bench.tools.process import Refusal


def read(line):
    return read_options(line.split(), "the usage", ["--out", "--merge-sbatch"], ["--wait"])


def test_what_is_not_the_scripts_goes_to_the_program_in_order():
    options = read("a.yaml --out first --set k=v --wait --outer --out=second=2 -x")
    assert options.flags == ["a.yaml", "--set", "k=v", "--outer", "-x"]
    assert (options.last("--out"), options.is_on("--wait")) == ("second=2", True)


def test_a_value_may_look_like_a_flag_and_repeat():
    options = read("--merge-sbatch --gpus=1 --merge_sbatch=--help --merge-sbatch -h")
    assert options.every("--merge-sbatch") == ["--gpus=1", "--help", "-h"]
    assert (options.flags, options.is_on("--wait")) == ([], False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--out", "--out needs a value"),
        ("--out= a", "--out needs a value"),
        ("--wait=yes", "--wait takes no value"),
        ("a.yaml", "--out DIR is required"),
    ],
)
def test_bad_usage_is_named(line, cause):
    with pytest.raises(Refusal, match=cause):
        read(line).required_folder("--out")


def test_help_prints_the_usage(capsys):
    with pytest.raises(SystemExit) as exited:
        read("a.yaml -h --out")
    assert (exited.value.code, capsys.readouterr().out) == (0, "the usage\n")


COMMITS = {"main": "111", "mine": "222"}


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("main", ("111", None, [])),
        ("main mine --quick", ("111", "222", ["--quick"])),
        ("main a.yaml mine", ("111", None, ["a.yaml", "mine"])),
    ],
)
def test_abs_second_word_is_a_revision_only_if_git_knows_it(line, parts):
    assert ab.split_revisions(line.split(), COMMITS.get) == parts


@pytest.mark.parametrize(("line", "cause"), [("", "name the old"), ("a main", "'a' is not a")])
def test_ab_needs_the_old_revision(line, cause):
    with pytest.raises(Refusal, match=cause):
        ab.split_revisions(line.split(), COMMITS.get)


@pytest.mark.parametrize("line", ["llm", "--quick a.yml", "--shape=1,1,8,8", "--model llama"])
def test_ab_keeps_the_cases_that_are_named(line):
    assert ab.with_cases(line.split(), "default") == line.split()


@pytest.mark.parametrize("line", ["", "--device cpu", "--out a.yaml.d"])
def test_ab_otherwise_adds_its_config(line):
    assert ab.with_cases(line.split(), "default") == ["default", *line.split()]


def test_git_bisect_skips_an_inconclusive_gate_and_stops_at_bad_usage():
    statuses = [ab.exit_status(status, ab.STOP_BISECTING) for status in (0, 1, 2, 3, 137)]
    assert statuses == [0, 1, 255, 125, 137]
