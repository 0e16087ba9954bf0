"""What the user's environment may do to a run, and what may be left of a run after it."""

import json
import os
import re
import signal
import time
from pathlib import Path

import pytest
from conftest import TEST_PLUGINS, execute
from test_interruption import start, wait_until

CASE = ("--shape", "1,4,13,16", "--dtype", "fp32", "--quick", "--set", "warmup=1ms")
BAD = ("--device", "cpu", "--backend", f"bad={TEST_PLUGINS}/misbehaving.so")


def test_google_benchmarks_variables_do_nothing(bench, tmp_path):
    (tmp_path / "mine.json").write_text("mine")
    env = {"BENCHMARK_OUT": str(tmp_path / "mine.json"), "BENCHMARK_LIST_TESTS": "true"}
    env |= {"BENCHMARK_FILTER": "none", "BENCHMARK_REPETITIONS": "3", "BENCHMARK_FORMAT": "x"}
    outcome = bench(*CASE, "--backend", "flash", env=env)
    assert outcome.status == 0 and outcome.results[0]["time_us"]["median"] > 0
    assert json.loads((outcome.folder / "benchmark.json").read_text())["benchmarks"]
    assert (tmp_path / "mine.json").read_text() == "mine"


@pytest.mark.parametrize(
    "env", [{"OMP_DYNAMIC": "true"}, {"OMP_THREAD_LIMIT": "1"}, {"OMP_MAX_ACTIVE_LEVELS": "0"}]
)
def test_openmps_variables_do_not_make_onednn_wrong(bench, env):
    flags = ("--shape", "2,8,128,32", "--dtype", "fp32", "--threads", "4", "--backend", "onednn")
    assert bench("support", *flags, env=env).results[0]["status"] == "ok"


@pytest.mark.parametrize("name", ["ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "SDPA_CPU_ISA"])
def test_what_steers_a_library_is_recorded(bench, name):
    flags = ("support", *CASE, "--backend", "math")
    plain, steered = bench(*flags), bench(*flags, env={name: "avx2"})
    gate = json.loads(execute("compare", plain.folder, steered.folder, "--json").stdout)
    assert gate["environment"] == [{"what": name, "before": "", "after": "avx2"}]
    resumed = execute(*flags, "--device", "cpu", "--resume", folder=steered.folder)
    assert resumed.status == 2 and name in resumed.stderr


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, None])
def test_a_log_outlives_the_run_and_no_child_does(tmp_path, ending):
    log = tmp_path / "logs/bad.log"
    timeout = "60s" if ending else "1s"
    flags = [*CASE, *BAD, "--option", "bad.fault=daemon", "--set", f"timeout={timeout}", "--resume"]

    def daemons():
        return re.findall(r"daemon (\d+)\n", log.read_text()) if log.exists() else []

    for attempt in (1, 2) if ending else (1,):
        run = start(tmp_path, *flags)
        wait_until(lambda count=attempt: len(daemons()) == count)
        if ending:
            os.killpg(run.pid, ending)
        run.communicate()
        wait_until(lambda: not Path("/proc", daemons()[-1]).exists())
        assert len(daemons()) == attempt


def test_ctrl_c_ends_the_counting_of_a_mask(tmp_path):
    """That takes minutes."""
    flags = ("--shape", "1,1,128k,8", "--mask", "bool", "--backend", "flash", "--device", "cpu")
    run = start(tmp_path, *flags, "--quick")
    assert run.stderr.readline().startswith("[1/1]")
    time.sleep(0.1)
    run.send_signal(signal.SIGINT)
    assert "interrupted" in run.communicate()[1]
    assert json.loads((tmp_path / "results.json").read_text())["results"] == []
