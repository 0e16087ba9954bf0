"""CPU `flash` on quantised caches, against its own 16-bit cache and against its peers."""

from collections.abc import Iterator
from functools import partial

from .runs import Json, Run, time_us
from .tables import TIMES, Figure

FORMATS = ["int8", "fp8_e4m3", "fp8_e5m2", "int4"]
GROUPINGS = {8: "ungrouped", 32: "4 heads to a key head"}
LEAST_SPEEDUPS = {
    8: {"int8": 1.6, "fp8_e4m3": 1.4, "fp8_e5m2": 1.4, "int4": 2.2},
    32: {"int8": 1.3, "fp8_e4m3": 1.0, "fp8_e5m2": 1.0, "int4": 1.0},
}
LONG_DECODE = {"dtype": "bf16", "seq_q": 1, "seq_kv": 32768, "kv_heads": 8, "head_dim": 128}

TARGETS = {
    "backends": ["flash", "torch.flash", "onnxruntime"],
    "measure": {"cache": "cold", "budget": "2s", "min_rounds": 9, "max_rounds": 15},
    "defaults": {**LONG_DECODE, "heads": list(GROUPINGS)},
    "sweeps": [
        {"name": "bf16"},
        {"name": "formats", "kv_dtype": FORMATS},
        # ONNX Runtime has no bf16 kernel, and no scale for each token.
        {"name": "head-scales", "dtype": "fp32", "kv_dtype": ["int8", "int4"], "kv_scale": "head"},
    ],
}


def speedups(run: Run, sweep: str, base: str, **axes: object) -> list[float]:
    """Of a sweep's results with these axes, over the one in `base` that has as many heads."""
    plain = {result["case"]["heads"]: time_us(result) for result in run.of_sweep(base)}
    return [
        plain[result["case"]["heads"]] / time_us(result)
        for result in run.of_sweep(sweep)
        if all(result["case"].get(axis) == value for axis, value in axes.items())
    ]


def target_figures(run: Run) -> Iterator[Figure]:
    def leads(sweep: str) -> list[float]:
        ratios = run.speedups(lambda ours, _peer: ours["sweep"] == sweep)
        if len(ratios) < len(run.of_sweep(sweep)):
            raise LookupError(f"no peer takes every case of {sweep}")
        return ratios

    for heads, grouping in GROUPINGS.items():
        for name, least in LEAST_SPEEDUPS[heads].items():
            ratios = partial(speedups, run, "formats", "bf16", heads=heads, kv_dtype=name)
            yield Figure(f"cold decode, {name}, {grouping}, against bf16", TIMES, ratios, least)
    yield Figure("each of those against the best peer", TIMES, partial(leads, "formats"), least=1)
    name = "int8 and int4 with a scale per head and Q in fp32, against the best peer"
    yield Figure(name, TIMES, partial(leads, "head-scales"), least=1)


# Each is a shape and the scales of its quantised cases.
VARIANTS: dict[str, tuple[Json, Json]] = {
    "head-scales": ({}, {"kv_scale": "head"}),
    "token-scales": ({}, {"kv_scale": "token"}),
    "block-scales": ({}, {"kv_scale": "block32"}),
    "pages-of-16": ({"page_size": 16}, {}),
    "latent": (
        {"heads": 16, "kv_heads": 1, "seq_kv": 16384, "head_dim": 576, "head_dim_v": 512},
        {},
    ),
    "prefill": ({"heads": 8, "kv_heads": 2, "seq_q": 1024, "seq_kv": 1024}, {}),
}
OTHERS = {
    "backends": ["flash"],
    "measure": {"cache": "cold", "budget": "500ms", "min_rounds": 7, "max_rounds": 7},
    "defaults": {**LONG_DECODE, "heads": list(GROUPINGS)},
    "sweeps": [
        {"name": "bf16"},
        *({"name": f"{name}-bf16", **shape} for name, (shape, _) in VARIANTS.items() if shape),
        *(
            {"name": name, "kv_dtype": FORMATS, **shape, **scales}
            for name, (shape, scales) in VARIANTS.items()
        ),
    ],
}


def other_figures(run: Run) -> Iterator[Figure]:
    for variant, (shape, _) in VARIANTS.items():
        base = f"{variant}-bf16" if shape else "bf16"
        groupings = {shape["heads"]: f"{shape['heads']} heads"} if "heads" in shape else GROUPINGS
        for heads, grouping in groupings.items():
            for name in FORMATS:
                ratios = partial(speedups, run, variant, base, heads=heads, kv_dtype=name)
                yield Figure(f"{variant}, {name}, {grouping}, against bf16", TIMES, ratios)
