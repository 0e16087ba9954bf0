"""A pytest plugin for tools/gpu-check.

It records each test as it starts and ends, so that a run that is killed loses nothing, and it fails
a test that hangs, so that the next one runs.
"""

import json
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest


class Recorder:
    def __init__(self, path: Path, limit_s: float) -> None:
        self._path = path
        self._limit_s = limit_s

    def _record(self, test: str, outcome: str, reason: str = "") -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"test": test, "outcome": outcome, "reason": reason}) + "\n")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._record(nodeid, "running")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.passed and report.when != "call":
            return
        if isinstance(report.longrepr, tuple):  # where and why it was skipped
            reason = report.longrepr[2]
        else:
            reason = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
        self._record(report.nodeid, report.outcome, reason)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"hung for {self._limit_s:.3g} s"))
        signal.setitimer(signal.ITIMER_REAL, self._limit_s)
        yield
        signal.setitimer(signal.ITIMER_REAL, 0)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--record", type=Path, help="gets a line of JSON as each test starts and ends")
    parser.addoption("--seconds-each", type=float, default=0, help="a test's time limit; 0: none")


def pytest_configure(config: pytest.Config) -> None:
    recorder = Recorder(config.getoption("record"), config.getoption("seconds_each"))
    config.pluginmanager.register(recorder)
