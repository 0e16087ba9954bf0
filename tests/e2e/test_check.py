"""`check` crosses its axes, fits itself to a backend, and leads from a failure to its cause."""

import re
import shlex
from itertools import combinations, product

import pytest
from conftest import TEST_PLUGINS, execute

MUTANTS = TEST_PLUGINS / "mutants.so"
# What is crossed, told from a result's case, with the values that have to be among those tried.
AXES = {
    "dtype": (lambda c: c["dtype"], ["bf16", "fp16", "fp32"]),
    "dims": (lambda c: (c["head_dim"], c["head_dim_v"]), [(33, 33), (128, 128), (192, 128)]),
    "group": (lambda c: c["heads"] // c["kv_heads"], [1, 3, 4]),
    "rows": (
        lambda c: (
            "long" if c["seq_kv"] > 4096 else "one" if c["seq_q"] == 1 else c["seq_q"] > c["seq_kv"]
        ),
        ["long", "one", True, False],
    ),
    "causal": (lambda c: c["causal"], ["none", "bottom_right"]),
    "window": (lambda c: bool(c["window"]), [False, True]),
    "sides": (lambda c: "window_left" in c, [False, True]),
    "chunk": (lambda c: "attention_chunk" in c, [False, True]),
    "prefix": (lambda c: "prefix" in c, [False, True]),
    "topk": (lambda c: "topk" in c and c.get("topk_block", 1), [False, 1, 16]),
    "alibi": (lambda c: "alibi" in c, [False, True]),
    "pass": (lambda c: c["pass"], ["forward", "backward", "train"]),
    "dropout": (lambda c: c["dropout"] > 0, [False, True]),
    "scale": (lambda c: c["scale"] if c["scale"] in (1, 0) else c["scale"] > 0, [1, 0]),
    "softcap": (lambda c: bool(c["softcap"]), [False, True]),
    "sinks": (lambda c: c["sinks"], [False, True]),
    "lengths": (lambda c: c["lengths"] and min(min(c["lengths"])) > 0, [None, True, False]),
    "page_size": (lambda c: c["page_size"], [None, 1, 16, 256]),
    "page_table": (lambda c: c.get("page_table"), ["shared", "sparse"]),
    "unused_slots": (lambda c: c.get("unused_slots"), ["nan"]),
    "mask": (lambda c: c["mask"], ["none", "bool", "additive", "padding", "document"]),
    "layout": (lambda c: c["layout"], ["bhsd", "bshd", "strided", "mixed", "broadcast", "far"]),
    "values": (lambda c: c["values"], ["far_below", "very_low", "outlier", "offset", "nan_row"]),
}
GRADIENTS = [("pass", "backward"), ("pass", "train")]
PAGES = [
    *(("page_size", size) for size in (1, 16, 256)),
    *(("page_table", t) for t in ("shared", "sparse")),
]
# What the axes themselves rule out.
IMPOSSIBLE = [
    *product(GRADIENTS, [*PAGES, ("values", "nan_row")]),
    *product([("dropout", True)], [("values", "nan_row"), ("page_table", "shared")]),
    *product([("page_size", None)], PAGES),
    (("causal", "none"), ("window", True)),
    (("window", True), ("sides", True)),  # under causality a backend gets them as a window
]


def check(bench, *flags, **options):
    words = [word for key, value in options.items() for word in ("--option", f"mine.{key}={value}")]
    return bench("check", "--backend", f"mine={MUTANTS}", *words, *flags)


def test_every_pair_of_values_meets(bench):
    # It refuses all, so that only the list of cases is made.
    results = check(bench, "--filter", ".", only="nothing").results
    met = set()
    for result in results:
        values = [(name, of(result["case"])) for name, (of, _) in AXES.items()]
        met |= set(combinations(values, 2))
    wanted = {
        ((first, a), (second, b))
        for first, second in combinations(AXES, 2)
        for a, b in product(AXES[first][1], AXES[second][1])
    }
    assert {
        pair for pair in wanted - met if pair not in IMPOSSIBLE and pair[::-1] not in IMPOSSIBLE
    } == set()


def test_the_suite_moves_to_the_dtype_and_dim_that_a_backend_takes(bench):
    outcome = check(bench, "--kv-dtype", "default", only="fp16:48:forward")
    (coverage,) = outcome.run["coverage"]
    assert (outcome.status, coverage["thin"]) == (0, "")
    assert coverage["pairs_met"] == coverage["pairs"] > 1000
    assert "covered: dtype fp16; head_dim/head_dim_v 48;" in outcome.stdout
    assert coverage["covered"]["dtype"] == ["fp16"]
    assert coverage["not_covered"]["dtype"] == ["bf16", "fp32"]
    assert coverage["not_covered"]["pass"] == ["backward", "train"]
    # One of the hand-written cases, which is at dim 64.
    assert "fp16/2x40x35x48/kv_heads=2/seq_kv=515" in {
        r["id"] for r in outcome.results if r["status"] == "ok"
    }


def test_a_fault_of_such_a_backend_is_found(bench):
    outcome = check(bench, "--fail-fast", only="fp16:48:forward", fault="gqa_interleaved")
    assert outcome.status == 1
    ((_, _, status, reason),) = [fault for fault in outcome.faults() if fault[2] != "skipped"]
    assert status == "wrong" and "GQA heads are tiled" in reason


def test_a_backend_that_takes_only_a_quantised_cache_is_tested_in_it(bench):
    outcome = check(bench, only="fp16:64:forward:1024", cache="int8")
    (coverage,) = outcome.run["coverage"]
    assert outcome.faults() == []
    assert coverage["covered"]["quantisation"] == [
        f"int8/{scale}" for scale in ("token", "tensor", "head", "block32")
    ]
    assert "none" in coverage["not_covered"]["quantisation"]


def test_thin_coverage_fails_though_nothing_is_wrong(bench):
    outcome = check(bench, "--mask", "none", "--kv-dtype", "default", only="bf16:32:forward:256")
    assert outcome.faults() == [] and any(result["status"] == "ok" for result in outcome.results)
    assert outcome.status == 1
    assert "FAULT: too little of mine could be tested: it takes only one length" in outcome.stdout
    assert execute("report", outcome.folder, folder=outcome.folder / "again").status == 1


def test_a_flag_leaves_out_the_cases_that_contradict_it(bench):
    outcome = check(bench, "--filter", ".", "--kv-dtype", "q4_0", only="nothing")
    assert {result["case"]["kv_scale"] for result in outcome.results} == {"block32"}
    assert len(outcome.results) > 200
    outcome = check(bench, "--kv-dtype", "int8", "--pass", "train")
    assert outcome.status == 2 and "needs pass: forward" in outcome.stderr


def test_a_part_of_the_suite_says_that_it_is_one(bench):
    outcome = check(bench, "--filter", "^bf16/2x4x128x64$")
    assert (outcome.status, outcome.run["coverage"]) == (0, [])
    assert "coverage is not judged" in outcome.stdout


@pytest.fixture(scope="module")
def lost_tile(tmp_path_factory):
    flags = ("--backend", f"mine={MUTANTS}", "--option", "mine.fault=key_tail_dropped")
    folder = tmp_path_factory.mktemp("lost")
    return execute(
        "check", "--device", "cpu", "--filter", r"^bf16/[12]x\dx\d{2,3}x", *flags, folder=folder
    )


def test_many_failures_are_told_in_few_lines_with_what_they_share(lost_tile):
    failures = [result for result in lost_tile.results if result["status"] == "wrong"]
    explained = [r for r in failures if r["likely_cause"] == "the last tile of keys is lost"]
    assert len(failures) > 50 and len(explained) > 0.7 * len(failures)
    assert len(lost_tile.stdout.splitlines()) < 30
    assert re.search(r"have .*seq_kv no multiple of (64|32|16)", " ".join(lost_tile.stdout.split()))


def test_the_smallest_case_fails_by_its_command(lost_tile, bench):
    smallest = next(result["smallest"] for result in lost_tile.results if "smallest" in result)
    assert re.fullmatch(r"bf16/1x1x1x[1-8]/seq_kv=6[56]", smallest["id"])
    command = next(line for line in lost_tile.stdout.splitlines() if "sdpa-bench support" in line)
    words = shlex.split(command)[1:]
    del words[words.index("--device") : words.index("--device") + 2]
    (again,) = bench(*words).results
    assert (again["id"], again["reason"]) == (smallest["id"], smallest["reason"])


def test_a_failure_that_needs_two_features_names_both(bench):
    flags = ("--heads", 1, "--head-dim", 16, "--seq-q", "20,70,90", "--seq-kv", "20,70,90")
    options = ("--backend", f"mine={MUTANTS}", "--option", "mine.fault=bottom_right_as_top_left")
    outcome = bench("support", *flags, "--causal", "false,bottom_right", *options)
    said = " ".join(outcome.stdout.split())
    assert "All 6 have causal=bottom_right and seq_q ≠ seq_kv; no case is ok with that." in said
