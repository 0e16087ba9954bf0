"""The mutation score: `check` finds each single fault of the tiled kernel in tests/mutants.

All of them take some minutes, so every seventh is tried unless SDPA_ALL_MUTANTS is set.
"""

import os
import re

from conftest import ROOT, TEST_PLUGINS

PLUGIN = TEST_PLUGINS / "mutants.so"
FAULTS = re.findall(
    r'^    \{"(\w+)", ".+"\},$', (ROOT / "tests/mutants/faults.h").read_text(), re.M
)


def test_every_fault_is_found_and_the_kernel_without_one_passes(bench):
    faults = FAULTS if os.environ.get("SDPA_ALL_MUTANTS") else FAULTS[::7]
    names = ["none", *faults]
    backends = ",".join(f"{name}={PLUGIN}" for name in names)
    options = [word for name in names for word in ("--option", f"{name}.fault={name}")]
    outcome = bench("check", "--fail-fast", "--backend", backends, *options)
    assert len(FAULTS) == 221
    assert {result["status"] for result in outcome.of("none")} == {"ok"}
    found = {result["backend"] for result in outcome.results if result["status"] == "wrong"}
    assert set(faults) - found == set()
