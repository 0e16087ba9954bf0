"""CPU `flash` against its targets.

For a new figure, yield it from the function of its step. For a new run, add a row to STEPS.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from .runs import Json, Run, time_us
from .tables import Figure

DTYPES = ["fp32", "bf16", "fp16"]
TIMES, SHARE = "{:.2f}×", "{:.1%}"


@dataclass
class Step:
    config: str | Json  # a file of configs/, or the keys of one
    figures: Callable[[Run], Iterator[Figure]]
    flags: tuple[str, ...] = ()
    cases_title: str = ""  # with one, the report has its ratios case by case


def mean_speedup(name: str, run: Run, least: float) -> Figure:
    return Figure(f"{name}, geometric mean", TIMES, lambda: [geometric_mean(run.speedups())], least)


def peer_figures(run: Run) -> Iterator[Figure]:
    yield Figure("against the best peer, each case", TIMES, run.speedups, least=1.05)
    yield mean_speedup("against the best peer", run, least=1.4)


PREFILL = {
    "backends": ["flash", {"name": "one-thread", "use": "flash", "options": {"threads": 1}}],
    "measure": {"budget": "1500ms", "min_rounds": 12},
    "defaults": {"dtype": ["fp32", "bf16"], "causal": [False, True]},
    "sweeps": [{"name": "prefill", "shape": [[1, 4, 4096, 64], [1, 2, 4096, 128]]}],
}


def prefill_figures(run: Run) -> Iterator[Figure]:
    def of_peak(dtype: str, peak: str, least: float | None) -> Figure:
        name = f"long {dtype} prefill, of {peak}"
        return Figure(name, SHARE, lambda: list(map(run.of_peak, run.of(dtype=dtype))), least)

    yield of_peak("fp32", "the FMA peak", least=0.8)
    # A run has one bf16 peak: that of its fastest unit, whichever path the kernel takes.
    if "AMX bf16" in run.data["environment"]["arithmetic"]:
        yield of_peak("bf16", "AMX's peak", least=None)
    elif any("bf16" in (result["notes"].get("isa") or "") for result in run.data["results"]):
        yield of_peak("bf16", "the dot product's peak", least=0.7)
    yield mean_speedup("2 threads against 1", run, least=1.85)


DECODE = {
    "backends": ["flash"],
    "measure": {"cache": "cold", "budget": "1500ms", "min_rounds": 20},
    "defaults": {"seq_q": 1, "seq_kv": 16384, "kv_heads": 8, "head_dim": 128},
    "sweeps": [{"name": "decode", "dtype": DTYPES, "heads": [8, 32], "page_size": ["none", 16]}],
}


def decode_figures(run: Run) -> Iterator[Figure]:
    def of_bandwidth() -> list[float]:
        return [run.of_bandwidth(result) for result in run.of(heads=8, page_size=None)]

    def paging_cost() -> list[float]:
        pairs = zip(run.of(page_size=16), run.of(page_size=None), strict=True)
        return [geometric_mean(time_us(paged) / time_us(plain) for paged, plain in pairs)]

    yield Figure("cold decode with 8 heads, of read bandwidth", SHARE, of_bandwidth, least=0.7)
    yield Figure("pages of 16 keys against none, geometric mean", TIMES, paging_cost, most=1.1)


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


STEPS = {
    "peers": Step("cpu.yaml", peer_figures, cases_title="Against the best peer"),
    "prefill": Step(PREFILL, prefill_figures, flags=("--threads", "2")),
    "decode": Step(DECODE, decode_figures),
    "backward": Step(BACKWARD, backward_figures, cases_title="The backward pass"),
    "memory": Step(MEMORY, memory_figures),
}
