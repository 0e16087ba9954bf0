"""Results and plugins of every released format still work. tests/fixtures/ holds one of each."""

import json
import re

import pytest
from conftest import BUILD, ROOT, TEST_PLUGINS, execute
from python_side import module

RESULTS = ROOT / "tests/fixtures/format-1/results.json"
PLAIN_AND_TRAIN = ["--shape", "1,2,9,8", "--dtype", "fp32", "--pass", "forward,train", "--quick"]


def assert_holds(new, old, path="run"):
    """Later versions may add fields, and reword a verdict."""
    if isinstance(old, dict):
        for key in old.keys() - {"verdict"}:
            assert_holds(new[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        for place, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{path}[{place}]")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), path


def test_stored_results_open_whole(tmp_path):
    outcome = execute("report", RESULTS, folder=tmp_path)
    assert_holds(outcome.run, json.loads(RESULTS.read_text()))
    gate = json.loads(execute("compare", RESULTS, tmp_path, "--json").stdout)
    assert (gate["failures"], {change["ratio"] for change in gate["changes"]}) == ([], {1, None})
    history = json.loads(execute("history", RESULTS, "--json").stdout)
    assert len(history["series"]) == 12


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "new.json").write_text('{"format_version": 2}')
    outcome = execute("report", tmp_path / "new.json", folder=tmp_path / "out")
    assert outcome.status == 2
    assert "format_version 2 is newer" in outcome.stderr


@pytest.mark.parametrize("name", ["format_1_binary", "format_1_source"])
def test_an_old_plugin_loads_and_refuses_axes_that_it_lacks(bench, name):
    config = """
      defaults: {dtype: fp32, heads: 2, head_dim: 8}
      sweeps:
        - {seq: 9, cases: [{}, {pass: train}, {sinks: true}, {page_size: 4}]}
        - {lengths: [[1, 5], [3, 3]]}
    """
    flags = ["--backend", f"old={TEST_PLUGINS / name}.so", "--option", "old.greeting=hello"]
    outcome = bench("--quick", *flags, config=config)
    assert [result["status"] for result in outcome.results] == ["ok"] + ["unsupported"] * 4
    assert outcome.run["backends"][0]["notes"] == {"greeting": "hello"}


@pytest.mark.parametrize(
    "plugin",
    [TEST_PLUGINS / "format_1_binary.so", BUILD / "lib/sdpa-bench/backends/cpu/flash.so"],
    ids=["released", "ours"],
)
def test_a_plugin_is_right_when_every_struct_has_grown(bench, plugin):
    flags = ["--backend", f"old={TEST_PLUGINS}/newer_host.so", "--option", f"old.plugin={plugin}"]
    outcome = bench("--shape", "2,2,9,8", "--dtype", "fp32", "--quick", *flags)
    assert [result["status"] for result in outcome.results] == ["ok"], outcome.results


@pytest.mark.parametrize(
    "option", [[], ["--option", "new.ends_at=release"]], ids=["longer", "shortest"]
)
def test_the_harness_reads_of_a_backend_only_what_both_know(bench, option):
    outcome = bench(*PLAIN_AND_TRAIN, "--backend", f"new={TEST_PLUGINS}/newer_plugin.so", *option)
    assert [(result["status"], result["reason"]) for result in outcome.results] == [
        ("ok", ""),
        ("unsupported", "does not support the backward pass"),
    ]


def test_a_backend_that_ends_before_run_is_bad_input(bench):
    flags = ["--backend", f"new={TEST_PLUGINS}/newer_plugin.so", "--option", "new.ends_at=run"]
    outcome = bench(*PLAIN_AND_TRAIN, *flags)
    assert outcome.status == 2
    assert "its SdpaBackend needs size, prepare and run" in outcome.stderr


@pytest.mark.parametrize("enum", ["Feature", "Role", "Pass", "Causal"])
def test_python_numbers_the_abi_as_the_header_does(enum):
    header = (ROOT / "kernels/include/sdpa_bench/backend.h").read_text()
    declared = re.findall(rf"SDPA_{enum.upper()}_(\w+) = (1 << )?(\d+)", header)
    wanted = {
        name: 1 << int(number) if is_bit else int(number) for name, is_bit, number in declared
    }
    assert dict(getattr(module("bridge.abi"), enum).__members__) == wanted


def test_an_axis_of_a_later_version_is_refused_and_not_dropped(tmp_path):
    run = json.loads(RESULTS.read_text())
    run["results"][0]["case"]["invented_later"] = True
    (tmp_path / "new.json").write_text(json.dumps(run))
    outcome = execute("report", tmp_path / "new.json", folder=tmp_path / "out")
    assert outcome.status == 2
    assert "the axis 'invented_later'" in outcome.stderr
