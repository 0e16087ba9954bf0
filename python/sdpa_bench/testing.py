"""Assertions for a kernel's own tests."""

import shutil
import tempfile
from typing import Any

from sdpa_bench import api
from sdpa_bench.runs import Run

_MOST_LISTED = 10


def _complaints(run: Run, needs_all: bool) -> list[str]:
    excused = ("ok",) if needs_all else ("ok", "unsupported")
    bad = [r for r in run.results if r["status"] not in excused and not r["expected"]]
    lines = [f"{r['backend']} is {r['status']} on {r['id']}: {r['reason']}" for r in bad]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    if not lines and not run.passed:
        return run.verdict["shortfalls"] or [run.verdict["tally"]]
    return lines


def assert_correct(backend: api.Backends, config: api.Config | None = None, **axes: Any) -> None:
    """Raises AssertionError, which says where and why, unless the backend is verified.

    The cases are those of `config` and the axes, and it has to take every one. Without a config or
    a shape they are those of `check`, of which it may refuse some. Keywords are as for `run`.
    """
    __tracebackhide__ = True
    has_cases = config is not None or bool(axes.keys() & {"shape", "heads", "model", "inputs"})
    own_folder = None if "out" in axes else tempfile.mkdtemp(prefix="sdpa-bench-")
    keywords = {"out": own_folder, "quiet": True, **axes}
    complaints = []
    try:
        run = api.execute("support" if has_cases else "check", config, backends=backend, **keywords)
        complaints = _complaints(run, needs_all=has_cases)
    finally:
        if own_folder and not complaints:
            shutil.rmtree(own_folder)
    if complaints:
        raise AssertionError("\n".join([*complaints, f"Report: {run.folder / 'report.html'}"]))
