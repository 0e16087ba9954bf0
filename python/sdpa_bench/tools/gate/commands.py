"""sdpa-bench-ab and sdpa-bench-nightly, which pip installs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import NoReturn

from sdpa_bench import installation

from ..entry import run_and_exit
from ..process import Refusal
from .ab import main as compare_revisions
from .nightly import main as run_a_night
from .subject import Program


def _start(name: str, main: Callable[[Program, list[str], str], int]) -> NoReturn:
    def tool() -> int:
        try:
            program = Program(installation.program(), installation.environment())
        except ValueError as error:
            raise Refusal(str(error)) from error
        return main(program, sys.argv[1:], name)

    run_and_exit(name, tool)


def ab() -> NoReturn:
    _start("sdpa-bench-ab", compare_revisions)


def nightly() -> NoReturn:
    _start("sdpa-bench-nightly", run_a_night)
