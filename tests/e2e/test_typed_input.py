"""Input as people type it, and input past the limits."""

import json
import re
import resource
import shlex
import subprocess

import pytest
from conftest import PROGRAM, TEST_PLUGINS, counted, execute

SMALL = ("--heads", "2", "--head-dim", "8")


def config_with(tmp_path, line):
    (tmp_path / "c.yaml").write_text(f"sweeps:\n  - heads: 2\n    head_dim: 8\n    {line}\n")
    return tmp_path / "c.yaml"


@pytest.mark.parametrize(
    "line",
    [
        "seq: [512, 1,024, 2,048]",
        "seq: [512, 1,536]",
        "seq: [4,096]",
        "seq: [8,192]",
        "window: [512,1,536]",
        "seq: [\n      512,\n      1,536]",
        "shape: [1, 8, 16,384]",
        "lengths: [[1, 5], [1,000]]",
        "softcap: [0, 30,5]",
    ],
)
def test_a_comma_that_may_be_inside_a_number_is_refused(tmp_path, line):
    outcome = execute("flops", config_with(tmp_path, line))
    assert outcome.status == 2 and "c.yaml:" in outcome.stderr
    assert "could be one number or several" in outcome.stderr


@pytest.mark.parametrize(
    "value",
    ["512, 1,536", "4,096", "[512, 1,024]", "[1,024]", "16,384", "32,768", "40,960", "1,024k"],
)
def test_so_it_is_in_a_flag(value):
    assert "could be one number" in execute("flops", *SMALL, "--seq", value).stderr


@pytest.mark.parametrize(
    "text", ["[64,128,256]", "[64, 128, 256]", "[ 64,128,256 ]", "[64,128,256,\n      64]"]
)
def test_plain_lists_stay_lists(tmp_path, text):
    cases = counted(config_with(tmp_path, f"seq: {text}"))
    assert [entry["case"]["seq_q"] for entry in cases] == [64, 128, 256]


def test_lengths_that_join_to_no_usual_one_stay_apart():
    for text, lengths in (("64,512,96,640", [64, 512, 96, 640]), ("16, 384", [16, 384])):
        assert [entry["case"]["seq_q"] for entry in counted(*SMALL, "--seq", text)] == lengths


def test_a_model_may_hold_infinity_where_it_is_not_read(tmp_path):
    model = {"num_attention_heads": 4, "hidden_size": 64, "num_hidden_layers": 2}
    extras = {"limits": [0.0, float("inf"), -float("inf"), float("nan")], "NaN": 'a \\" Infinity'}
    (tmp_path / "m.json").write_text(json.dumps(extras | model))
    (entry,) = counted("--model", tmp_path / "m.json", "--seq", "8")
    assert (entry["case"]["heads"], entry["case"]["head_dim"]) == (4, 16)
    (tmp_path / "m.json").write_text(json.dumps(model | {"head_dim": float("inf")}))
    outcome = execute("flops", "--model", tmp_path / "m.json", "--seq", "8")
    assert outcome.status == 2 and "head_dim: 'Infinity'" in outcome.stderr


def test_set_wins_over_quick(bench):
    flags = ("--seq", "8", "--backend", "flash", "--quick", "--set", "min_rounds=9")
    outcome = bench(*SMALL, *flags, "--set", "precision=1%")
    assert len(outcome.results[0]["time_us"]["rounds"]) == 9
    assert outcome.run["measure"]["precision"] == 0.01


@pytest.mark.parametrize(("typed", "given"), [("off", "off"), ("No", "No"), ("True", "true")])
def test_an_option_reaches_its_backend_as_typed(bench, typed, given):
    plugin = f"{TEST_PLUGINS}/format_1_source.so"
    config = f"""
      backends: [{{name: a, use: {plugin}, options: {{greeting: {typed}}}}}, b={plugin}]
      sweeps: [{{shape: [1, 1, 8, 8], dtype: fp32}}]
    """
    outcome = bench("support", "--allow-code", "--option", f"b.greeting={typed}", config=config)
    assert [backend["notes"]["greeting"] for backend in outcome.run["backends"]] == [given] * 2


@pytest.mark.parametrize("name", ["tile=64", "a,b", "-x", "[x] y", "it's ü"])
def test_the_repeat_command_takes_any_name(bench, tmp_path, name):
    backend = {"name": name, "use": f"{TEST_PLUGINS}/misbehaving.so", "options": {"fault": "nudge"}}
    config = {"backends": [backend], "sweeps": [{"shape": [1, 1, 13, 8], "dtype": "fp32"}]}
    outcome = bench("support", "--allow-code", config=json.dumps(config))
    command = (outcome.folder / "report.md").read_text().split("```sh\n")[1].split("\n")[0]
    again = execute(*shlex.split(command)[1:], folder=tmp_path / "again")
    assert [(r["backend"], r["status"]) for r in again.results] == [(name, "wrong")]


def numbers(count):
    return list(range(1, count + 1))


ALIASES = "name: &a [" + "1, " * 5000 + "]\nlabel: [" + "*a, " * 5000 + "]"
OVERSIZED = {
    "cases": {"defaults": {"batch": numbers(50_000)}, "sweeps": [{"cases": [{}] * 50_000}]},
    "sweeps": {"defaults": {"batch": numbers(50_000)}, "sweeps": [{}] * 50_000},
    "layers": {"sweeps": [{"model": "gpt-oss-20b", "batch": numbers(501), "seq": numbers(1000)}]},
    "late": {
        "defaults": {"shape": [1, 1, 8, 8]},
        "sweeps": [{"batch": numbers(900), "seq": numbers(1000)}, {"batch": "1000m", "seq": "1m"}],
    },
    "values": {"sweeps": [{"batch": [1] * 1_000_000}]},
    "mask": {"sweeps": [{"shape": [1, 1, 1, 8], "seq_kv": "1000m", "mask": "bool"}]},
}


def within_200_mb(*arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

    return subprocess.run([PROGRAM, *arguments], preexec_fn=limit, capture_output=True, text=True)


@pytest.mark.parametrize("name", [*OVERSIZED, "aliases"])
def test_an_oversized_config_is_refused_before_it_is_expanded(tmp_path, name):
    (tmp_path / "c.yaml").write_text(json.dumps(OVERSIZED[name]) if name in OVERSIZED else ALIASES)
    done = within_200_mb("flops", tmp_path / "c.yaml")
    assert done.returncode == 2 and re.search("limit|2\\^44", done.stderr), done.stderr


def test_oversized_results_are_refused_unread(tmp_path):
    with open(tmp_path / "large.json", "wb") as file:
        file.truncate(3 << 30)
    done = within_200_mb("history", tmp_path / "large.json")
    assert done.returncode == 2 and "limit of 2048 MiB" in done.stderr


def test_a_large_file_of_something_else_is_refused_unparsed(tmp_path):
    (tmp_path / "large.json").write_text("[" + "0," * 20_000_000 + "0]")
    done = within_200_mb("history", tmp_path / "large.json")
    assert done.returncode == 2 and "is not a results file" in done.stderr
