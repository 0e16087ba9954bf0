"""tools/figures/take, on made-up results."""

import json
import math

import pytest
from sdpa_bench.tools.checkout import Checkout
from sdpa_bench.tools.figures import cpu, quantised, take
from sdpa_bench.tools.figures.tables import Verdict, verdict_of
from sdpa_bench.tools.process import Refusal

PRIVATE = {"host": "my-host", "commit": "c0ffee"}


def result(backend, us, megabytes=1, loop=None, sweep="", **axes):
    """In 100 µs it would reach the peak."""
    case = {"dtype": "fp32", "heads": 8, "page_size": None, "seq_q": 1, **axes}
    return {
        "id": "/".join(map(str, case.values())),
        "backend": backend,
        "sweep": sweep,
        "case": {"dropout": 0, "window": None, "mask": "none", **case},
        "status": "ok",
        "time_us": {"median": us, "read_loop": [loop - 1, loop, 2 * loop] if loop else []},
        "flops": {"useful": 1e8},
        "extra_memory_bytes": megabytes * 1e6,
        "notes": {"isa": "avx512_bf16"},
    }


def run(*results):
    backend = {"unavailable": "", "python": "/home/me/python", "notes": {"torch": "2.13.0"}}
    measure = {"threads": 2, "cache": "warm", "min_rounds": 3, "max_rounds": 9, "budget_s": 2.0}
    return {
        "complete": True,
        "started": "2026-01-02T03:04:05Z",
        "environment": {"device": "A CPU", "arithmetic": "AVX FMA", "version": "0.1.0", **PRIVATE},
        "measure": measure,
        "peaks": {"flops_per_s": {"fp32": 1e12, "bf16": 1e12, "fp16": 1e12}},
        "backends": [{"name": name, **backend} for name in {r["backend"] for r in results}],
        "results": list(results),
    }


def cache_results(backend, us, sweep, formats=None, heads=(8, 32), **axes):
    return [
        result(backend, us, sweep=sweep, heads=count, kv_dtype=name, **axes)
        for count in heads
        for name in formats or quantised.FORMATS
    ]


@pytest.fixture
def runs():
    """They meet every target."""
    threads = {"flash": 110, "one-thread": 220}
    return {
        "peers": run(
            *(result("flash", 100), result("onednn", 250), result("torch.flash", 300)),
            *(result("flash", 100, dtype="fp16"), result("onednn", 900, dtype="fp16")),
        ),
        "close": run(result("flash", 100), result("onednn", 101)),
        "prefill": run(*(result(*t, dtype=d) for t in threads.items() for d in ("fp32", "bf16"))),
        "decode": run(
            *(result("flash", 125, loop=110, heads=heads) for heads in (8, 32)),
            *(result("flash", 130, loop=125, heads=heads, page_size=16) for heads in (8, 32)),
        ),
        "backward": run(result("flash", 100), result("torch.flash", 200)),
        "memory": run(result("flash", 1, 10, seq_q=16384), result("flash", 1, 20, seq_q=32768)),
        "sparse": run(
            result("flash", 800, sweep="dense"),
            *(result("flash", 120, sweep=name) for name in cpu.EIGHTHS),
            *(result("torch.flex", 180, sweep=name) for name in cpu.EIGHTHS),
        ),
        "topk": run(
            *(result("flash", 100, sweep=f"{name}-8k") for name in cpu.CHOICES),
            *(result("flash", 110, sweep=f"{name}-128k") for name in cpu.CHOICES),
        ),
        "alibi": run(
            *(result("flash", 100, sweep=name) for name in cpu.PHASES),
            *(result("flash", 105, sweep=f"{name}-alibi") for name in cpu.PHASES),
        ),
        "quantised": run(
            *cache_results("flash", 300, "bf16", [None]),
            *cache_results("flash", 100, "formats"),
            *cache_results("torch.flash", 900, "formats"),
            *cache_results("flash", 100, "head-scales", ["int8"], kv_scale="head"),
            *cache_results("onnxruntime", 150, "head-scales", ["int8"], kv_scale="head"),
        ),
        "scales": run(
            *(
                each
                for sweep in quantised.OTHERS["sweeps"]
                for each in cache_results(
                    "flash",
                    100 if "kv_dtype" in sweep else 120,
                    sweep["name"],
                    sweep.get("kv_dtype", [None]),
                    heads=[sweep["heads"]] if "heads" in sweep else (8, 32),
                )
            )
        ),
    }


@pytest.fixture
def report(runs, tmp_path, capfd):
    def report(*words):
        for name, data in runs.items():
            (tmp_path / name).mkdir(exist_ok=True)
            (tmp_path / name / "results.json").write_text(json.dumps(data))
        arguments = ["cpu", "--no-run", "--out", str(tmp_path), *words]
        return take.main(Checkout(tmp_path, tmp_path), arguments), capfd.readouterr().out

    return report


@pytest.mark.parametrize(
    ("values", "limits", "verdict"),
    [
        ([1, 2], {"least": 1}, Verdict.MET),
        ([2, 0.9], {"least": 1}, Verdict.MISSED),
        ([0.9, 2], {"most": 1}, Verdict.MISSED),
        ([2, math.nan], {"least": 1}, Verdict.MISSED),
        ([], {"least": 1}, Verdict.NOT_MEASURED),
        ([1], {}, Verdict.NO_TARGET),
    ],
)
def test_every_value_must_meet_the_target(values, limits, verdict):
    assert verdict_of(values, **limits) is verdict


def test_a_published_report_has_the_figures_and_nothing_private(runs, report, tmp_path):
    assert list(runs) == list(cpu.STEPS)
    status, text = report("--publish", "kind")
    published = (tmp_path / "reports/published/kind.md").read_text()
    assert status == 0 and published.endswith(text)
    assert "| against the best peer, each case | ≥ 1.25× | 2.50× to 9.00× | met |" in text
    assert "| plain cases, geometric mean | ≥ 2.00× | 2.50× | met |" in text
    assert "| fp16, masks, dropout and windows, geometric mean | none | 9.00× |  |" in text
    assert "| cold decode, ungrouped, of the read loop | ≥ 85.0% | 88.0% | met |" in text
    assert "| fp32/8/None/1 | 100 | 100% |  | onednn |  | 250 |  | 2.50 |" in text
    assert "- PyTorch: 2.13.0" in text and "| peers | 2026-01-02 |" in text
    assert not any(word in published for word in (*PRIVATE.values(), "/home", str(tmp_path)))


def test_a_missed_target_fails_the_steps_that_have_it(runs, report):
    runs["decode"]["results"][3]["time_us"]["median"] = 150
    status, text = report()
    assert status == 1 and "| ≤ 1.05× | 1.04× to 1.20× | missed |" in text
    assert report("peers", "memory")[0] == 0


@pytest.mark.parametrize(
    ("ours", "loop", "row"),
    [
        (95, 85, "over 80% of the read loop | ≥ 1.00× | 1.05× | met |"),
        (105, 85, "over 80% of the read loop | ≥ 1.00× | 0.95× | missed |"),
        (95, 75, "each case | ≥ 1.25× | 1.05× to 9.00× | missed |"),
    ],
)
def test_level_is_enough_only_against_a_peer_at_the_speed_of_memory(runs, report, ours, loop, row):
    times = {"flash": ours, "onednn": 100}
    runs["peers"]["results"] += [result(*time, loop=loop, heads=1) for time in times.items()]
    assert row in report("peers")[1]


@pytest.mark.parametrize("axis", [{"dropout": 0.1}, {"window": 256}, {"mask": "padding"}])
def test_a_case_without_a_fast_form_does_not_lift_the_headline(runs, report, axis):
    runs["peers"]["results"] += [result("flash", 1, **axis), result("onednn", 99, **axis)]
    assert "| plain cases, geometric mean | ≥ 2.00× | 2.50× | met |" in report("peers")[1]


def test_a_variant_is_held_to_its_plain_case_and_to_flex(runs, report):
    runs["sparse"]["results"][1]["time_us"]["median"] = 200
    runs["sparse"]["results"][-1]["status"] = "unsupported"
    status, text = report("sparse", "topk", "alibi")
    assert status == 1
    assert "| chunk, time over an eighth of the dense time | ≤ 1.40× | 1.20× | met |" in text
    assert "| causal-window, against torch.flex | ≥ 1.00× | 0.90× | missed |" in text
    assert "torch.flex is unsupported on fp32/8/None/1 | not measured |" in text
    assert "| top-k decode, gqa-blocks, 128k keys over 8k | ≤ 1.50× | 1.10× | met |" in text
    assert "| decode with ALiBi, time over that without | ≤ 1.10× | 1.05× | met |" in text


def test_each_format_is_held_to_its_own_target_and_to_a_peer(runs, report):
    for each in runs["quantised"]["results"]:
        if each["sweep"] == "formats" and each["backend"] == "flash":
            each["time_us"]["median"] = 200
    runs["quantised"]["results"][-1]["status"] = "unsupported"
    status, text = report("quantised", "scales")
    assert status == 1
    assert "| cold decode, int8, ungrouped, against bf16 | ≥ 1.60× | 1.50× | missed |" in text
    assert "| cold decode, fp8_e5m2, ungrouped, against bf16 | ≥ 1.40× | 1.50× | met |" in text
    assert "| each of those against the best peer | ≥ 1.00× | 4.50× | met |" in text
    assert "| no peer takes every case of head-scales | not measured |" in text
    assert "| latent, int4, 16 heads, against bf16 | none | 1.20× |  |" in text


def test_decode_without_its_read_loop_is_not_measured(runs, report):
    runs["decode"]["results"][0]["time_us"]["read_loop"] = []
    status, text = report("decode")
    assert status == 1 and "no read loop ran beside fp32/8/None/1 | not measured |" in text


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda run: run["results"][0].update(status="wrong"), "flash is wrong on"),
        (lambda run: run["results"][1].update(status="crashed"), "no peer has a time"),
        (lambda run: run["results"][1].update(status="unsupported"), "no peer takes any case"),
        (lambda run: run["backends"][0].update(unavailable="gone"), "is unavailable"),
        (lambda run: run.update(complete=False), "did not run every case"),
    ],
)
def test_a_gap_is_no_win(runs, report, spoil, cause):
    spoil(runs["backward"])
    status, text = report()
    (row,) = (line for line in text.splitlines() if "backward against" in line)
    assert status == 1 and cause in row and row.endswith("| not measured |")


@pytest.mark.parametrize(
    ("arithmetic", "row"),
    [
        ("AVX-512 bf16", "of the dot product's peak | ≥ 80.0% | 90.9% | met |"),
        ("AVX-512 bf16, AMX bf16", "of AMX's peak | ≥ 45.0% | 90.9% | met |"),
    ],
)
def test_the_bf16_share_names_the_unit_whose_peak_it_is(runs, report, arithmetic, row):
    runs["prefill"]["environment"]["arithmetic"] = arithmetic
    rows = [line for line in report()[1].splitlines() if "bf16 prefill" in line]
    assert rows == [f"| long bf16 prefill, {row}"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["other"], "no step 'other'"),
        (["--quick"], "go after --"),
        (["--publish", "../name"], "the name of a kind of machine"),
        (["peers", "--publish", "name"], "has every step"),
        (["--out", "nowhere"], "no figures from nowhere"),
    ],
)
def test_bad_usage_is_named(report, words, cause):
    with pytest.raises(Refusal, match=cause):
        report(*words)
