"""CPU `flash` against its targets.

For a new figure, yield it from the function of its step. For a new run, add a row to STEPS.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from . import quantised
from .runs import Json, Race, Run, has_read_loop, of_read_loop, time_us
from .tables import SHARE, TIMES, Figure

DTYPES = ["fp32", "bf16", "fp16"]


@dataclass
class Step:
    config: str | Json  # a file of configs/, or the keys of one
    figures: Callable[[Run], Iterator[Figure]]
    cases_title: str = ""  # with one, the report has its ratios case by case


def mean_speedup(
    name: str, run: Run, least: float | None, counts: Race = lambda _ours, _peer: True
) -> Figure:
    def mean() -> list[float]:
        return [geometric_mean(ratios)] if (ratios := run.speedups(counts)) else []

    return Figure(f"{name}, geometric mean", TIMES, mean, least)


def is_plain(ours: Json, _peer: Json) -> bool:
    """Whether every peer can be expected to have a fast form of the case."""
    case = ours["case"]
    has_extras = case["dropout"] or case["window"] or case["mask"] != "none"
    return case["dtype"] in ("fp32", "bf16") and not has_extras


def is_at_memory_speed(_ours: Json, peer: Json) -> bool:
    return has_read_loop(peer) and of_read_loop(peer) > 0.8


def unless(counts: Race) -> Race:
    return lambda ours, peer: not counts(ours, peer)


def peer_figures(run: Run) -> Iterator[Figure]:
    def each(name: str, counts: Race, least: float | None = None) -> Figure:
        return Figure(name, TIMES, lambda: run.speedups(counts), least)

    yield each("against the best peer, each case", unless(is_at_memory_speed), least=1.25)
    level = each("the same, where it has over 80% of the read loop", is_at_memory_speed, least=1)
    with suppress(LookupError):  # the row above names the gap
        if level.values():
            yield level
    yield mean_speedup("plain cases", run, 2, is_plain)
    yield each("plain cases, each", is_plain)
    yield mean_speedup("fp16, masks, dropout and windows", run, None, unless(is_plain))


# The decode shapes on which `flash` is known to lead least.
CLOSE = {
    "backends": ["flash", "torch.flash", "onednn", "onnxruntime", "openvino"],
    "measure": {"budget": "2s", "max_rounds": 10},
    "defaults": {"dtype": "fp32", "seq_q": 1, "seq_kv": 2048, "head_dim": 128},
    "sweeps": [
        {
            "name": "many-rows",
            "cases": [
                {"heads": 32, "kv_heads": 2, "seq_kv": 4096},
                {"heads": 71, "kv_heads": 1, "head_dim": 64},
                {"heads": 16, "kv_heads": 1, "head_dim": 576, "head_dim_v": 512, "seq_kv": 4096},
                {"heads": 32, "kv_heads": 8, "seq_q": 7, "causal": "bottom_right"},
            ],
        },
        {
            "name": "interleaved",
            "layout": "bshd",
            "heads": 32,
            "head_dim": [96, 128],
            "seq_kv": 512,
        },
    ],
}


def close_figures(run: Run) -> Iterator[Figure]:
    yield Figure("fp32 decode of many rows or in bshd, against the best peer", TIMES, run.speedups)


PREFILL = {
    "backends": ["flash", {"name": "one-thread", "use": "flash", "options": {"threads": 1}}],
    "measure": {"budget": "3s", "min_rounds": 18, "sessions": 3, "threads": 2},
    "defaults": {"dtype": ["fp32", "bf16"], "causal": [False, True]},
    "sweeps": [{"name": "prefill", "shape": [[1, 4, 4096, 64], [1, 2, 4096, 128]]}],
}


def prefill_figures(run: Run) -> Iterator[Figure]:
    def of_peak(dtype: str, peak: str, least: float) -> Figure:
        name = f"long {dtype} prefill, of {peak}"
        return Figure(name, SHARE, lambda: list(map(run.of_peak, run.of(dtype=dtype))), least)

    yield of_peak("fp32", "the FMA peak", least=0.85)
    # A run has one bf16 peak: that of its fastest unit, whichever path the kernel takes.
    if "AMX bf16" in run.data["environment"]["arithmetic"]:
        yield of_peak("bf16", "AMX's peak", least=0.45)
    elif any("bf16" in (result["notes"].get("isa") or "") for result in run.data["results"]):
        yield of_peak("bf16", "the dot product's peak", least=0.8)
    threads = run.data["measure"]["threads"]
    yield mean_speedup(f"{threads} threads against 1", run, least=0.925 * threads)


DECODE = {
    "backends": ["flash"],
    # Where a process's pages happen to lie moves its time by some percent.
    "measure": {"cache": "cold", "budget": "3s", "min_rounds": 25, "sessions": 5},
    "defaults": {"seq_q": 1, "seq_kv": 16384, "kv_heads": 8, "head_dim": 128},
    "sweeps": [{"name": "decode", "dtype": DTYPES, "heads": [8, 32], "page_size": ["none", 16]}],
}


def decode_figures(run: Run) -> Iterator[Figure]:
    def of_loop(name: str, heads: int) -> Figure:
        def shares() -> list[float]:
            return list(map(of_read_loop, run.of(heads=heads, page_size=None)))

        return Figure(f"cold decode, {name}, of the read loop", SHARE, shares, least=0.85)

    def against_loop() -> list[float]:
        return [1 / of_read_loop(result) for result in run.of(page_size=16)]

    def against_unpaged() -> list[float]:
        pairs = zip(run.of(page_size=16), run.of(page_size=None), strict=True)
        return [time_us(paged) / time_us(plain) for paged, plain in pairs]

    yield of_loop("ungrouped", heads=8)
    yield of_loop("4 heads to a key head", heads=32)
    yield Figure("pages of 16 keys, time over the read loop's", TIMES, against_loop, most=1.05)
    yield Figure("pages of 16 keys, time over that without pages", TIMES, against_unpaged)


BACKWARD = {
    "backends": ["flash", "torch.flash"],
    "measure": {"budget": "5s", "min_rounds": 4, "max_rounds": 8},
    "defaults": {"dtype": DTYPES, "pass": "backward"},
    "sweeps": [
        {"name": "long", "shape": [[1, 4, 1024, 64], [1, 2, 1024, 128]], "causal": [False, True]},
        {"name": "short", "shape": [[1, 16, 197, 64], [32, 32, 32, 32]]},
    ],
}


def backward_figures(run: Run) -> Iterator[Figure]:
    yield mean_speedup("backward against torch.flash", run, least=1.2)


MEMORY = {
    "backends": ["flash"],
    "measure": {"min_rounds": 3, "max_rounds": 3},
    "defaults": {"heads": 1, "head_dim": 64, "causal": True, "seq": [16384, 32768]},
    "sweeps": [{"name": "memory", "pass": ["forward", "backward"]}],
}


def memory_figures(run: Run) -> Iterator[Figure]:
    def megabytes(seq: int) -> list[float]:
        sizes = [result["extra_memory_bytes"] for result in run.of(seq_q=seq)]
        if None in sizes:
            raise LookupError("this machine does not report memory")
        return [size / 1e6 for size in sizes]

    def growth() -> list[float]:
        # Below a few megabytes the figure is the process's noise.
        return [megabytes(32768)[-1] / max(megabytes(16384)[-1], 4)]

    yield Figure(
        "extra memory at seq 32k, either pass", "{:.1f} MB", lambda: megabytes(32768), most=64
    )
    yield Figure("the backward pass's memory at 32k against 16k", TIMES, growth, most=2.1)


# Each leaves an eighth of the pairs visible.
EIGHTHS: dict[str, Json] = {
    "causal-window": {"causal": True, "window": 1098},
    "two-sided-window": {"window_left": 529, "window_right": 529},
    "chunk": {"attention_chunk": 1024},
    "topk-blocks": {"topk": 1024, "topk_block": 64},
    "document-mask-mod": {"mask": f"{Path(__file__).with_name('documents.py')}:same_document"},
}
SPARSE = {
    "backends": ["flash", "torch.flex"],
    # A call of torch.flex can take seconds.
    "measure": {"budget": "30s", "min_rounds": 5, "max_rounds": 5},
    "defaults": {"dtype": "fp32", "shape": [1, 8, 8192, 64]},
    "sweeps": [{"name": name, **axes} for name, axes in {"dense": {}, **EIGHTHS}.items()],
}


def time_ratios(run: Run, sweep: str, base: str, backend: str = "flash") -> list[float]:
    """The backend's times in one sweep, over those of `flash` in another, case by case."""
    pairs = zip(run.of_sweep(sweep, backend), run.of_sweep(base), strict=True)
    return [time_us(over) / time_us(under) for over, under in pairs]


def sparse_figures(run: Run) -> Iterator[Figure]:
    def against_an_eighth(name: str) -> list[float]:
        return [8 * ratio for ratio in time_ratios(run, name, "dense")]

    for name in EIGHTHS:
        cost = partial(against_an_eighth, name)
        yield Figure(f"{name}, time over an eighth of the dense time", TIMES, cost, most=1.4)
        lead = partial(time_ratios, run, name, name, "torch.flex")
        yield Figure(f"{name}, against torch.flex", TIMES, lead, least=1)


CHOICES = {
    "deepseek-v3.2": {"heads": 128, "kv_heads": 1, "head_dim": 576, "head_dim_v": 512},
    "gqa-blocks": {"heads": 32, "kv_heads": 8, "head_dim": 128, "topk_block": 64},
    "gqa-single-keys": {"heads": 32, "kv_heads": 8, "head_dim": 128},
}
TOPK = {
    "backends": ["flash"],
    "measure": {"budget": "300ms", "min_rounds": 12},
    "defaults": {"dtype": "bf16", "seq_q": 1, "topk": 2048, "page_size": ["none", 16]},
    "sweeps": [
        {"name": f"{name}-{keys}", "seq_kv": keys, **axes}
        for name, axes in CHOICES.items()
        for keys in ("8k", "128k")
    ],
}


def topk_figures(run: Run) -> Iterator[Figure]:
    for name in CHOICES:
        growth = partial(time_ratios, run, f"{name}-128k", f"{name}-8k")
        yield Figure(f"top-k decode, {name}, 128k keys over 8k", TIMES, growth, most=1.5)


PROMPTS = {"shape": [[1, 8, 2048, 64], [1, 4, 2048, 128]], "causal": [False, True]}
PHASES = {
    "prefill": PROMPTS,
    "decode": {"seq_q": 1, "seq_kv": 8192, "heads": [8, 32], "kv_heads": 8, "head_dim": 128},
    "backward": {**PROMPTS, "shape": [1, 8, 1024, 64], "pass": "backward"},
}
ALIBI = {
    "backends": ["flash"],
    "measure": {"budget": "400ms", "min_rounds": 9},
    "defaults": {"dtype": ["fp32", "bf16"]},
    "sweeps": [
        {"name": name + "-alibi" * alibi, "alibi": alibi, **axes}
        for name, axes in PHASES.items()
        for alibi in (False, True)
    ],
}


def alibi_figures(run: Run) -> Iterator[Figure]:
    for name in PHASES:
        cost = partial(time_ratios, run, f"{name}-alibi", name)
        yield Figure(f"{name} with ALiBi, time over that without", TIMES, cost, most=1.1)


STEPS = {
    "peers": Step("cpu.yaml", peer_figures, cases_title="Against the best peer"),
    "close": Step(CLOSE, close_figures, cases_title="Where the lead is least"),
    "prefill": Step(PREFILL, prefill_figures),
    "decode": Step(DECODE, decode_figures),
    "backward": Step(BACKWARD, backward_figures, cases_title="The backward pass"),
    "memory": Step(MEMORY, memory_figures),
    "sparse": Step(SPARSE, sparse_figures),
    "topk": Step(TOPK, topk_figures),
    "alibi": Step(ALIBI, alibi_figures),
    "quantised": Step(quantised.TARGETS, quantised.target_figures, cases_title="Quantised caches"),
    "scales": Step(quantised.OTHERS, quantised.other_figures),
}
