"""Functions in FlashAttention's conventions, and options as keywords, through the program."""

import json
from pathlib import Path

import pytest
from conftest import execute

FILE = Path(__file__).parent / "functions/flash_like.py"
CONFIG = """
defaults: {batch: 2, heads: 4, head_dim: 16}
sweeps:
  - {name: plain, seq: 40}
  - {name: square, seq: 40, causal: top_left, kv_heads: 2, scale: 0.5, layout: bshd, pass: train}
  - {name: window, seq_q: 7, seq_kv: 40, causal: bottom_right, window: 9, softcap: 2,
     pass: backward}
  - {name: dropout, seq: 40, dropout: 0.25}
  - name: ragged
    cases: [{lengths: "3x40,9x30"}, {lengths: "40x40,9x9", causal: true, pass: train}]
  - {name: top_left, seq_kv: 40, causal: top_left, seq_q: 7}
  - {name: mask, seq: 40, mask: bool}
  - {name: pages, seq: 40, page_size: 8}
  - {name: sinks, seq: 40, sinks: true}
"""
UNSAYABLE = {"top_left", "mask", "pages", "sinks"}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conventions")
    (folder / "config.yaml").write_text(CONFIG)
    backends = {
        "bshd": ("flash_attn_func", {"convention": "bshd", "return_attn_probs": True}),
        "packed": ("flash_attn_varlen_func", {"convention": "packed", "return_attn_probs": True}),
        "silent": ("flash_attn_func", {}),
        "stale": ("remembers_lengths", {"convention": "packed"}),
    }
    flags = []
    for name, (function, options) in backends.items():
        backend = {"name": name, "use": f"{FILE}:{function}", "options": options}
        flags += ["--backend", json.dumps(backend)]
    config = folder / "config.yaml"
    return execute("support", config, *flags, "--device", "cpu", folder=folder / "out")


@pytest.mark.parametrize(
    ("backend", "refused"), [("bshd", UNSAYABLE | {"ragged"}), ("packed", UNSAYABLE)]
)
def test_what_the_convention_can_say_is_verified(outcome, backend, refused):
    assert len(outcome.of(backend)) == 10
    for result in outcome.of(backend):
        assert result["status"] == ("unsupported" if result["sweep"] in refused else "ok"), result
        assert result["status"] != "ok" or result["notes"]["lse"] == "verified"


def test_packed_lengths_change_for_the_second_check(outcome):
    statuses = {result["sweep"]: result["status"] for result in reversed(outcome.of("stale"))}
    assert (statuses["plain"], statuses["ragged"]) == ("ok", "wrong")


def test_a_function_that_said_nothing_is_told_the_option(outcome):
    reasons = {result["sweep"]: result for result in outcome.of("silent")}
    assert (reasons["plain"]["status"], reasons["square"]["status"]) == ("wrong", "unsupported")
    assert all("the option convention=bshd" in result["reason"] for result in reasons.values())


def test_an_option_without_a_parameter_stops_the_run(bench):
    flags = ("--backend", f"mine={FILE}:flash_attn_func", "--option", "mine.determinstic=true")
    outcome = bench("support", "--shape", "1,1,8,8", *flags)
    assert outcome.status == 2 and "did you mean 'deterministic'?" in outcome.stderr
