"""Made-up results files, so that the reports are tested on figures whose meaning is known."""

import json
import random
import statistics
from datetime import date, timedelta

import pandas as pd
from conftest import execute

# Text that means something in HTML, JavaScript, Markdown, CSV, a terminal or a shell.
HOSTILE = "=1+1</script><img src=x onerror=alert(1)>\"'|`$(echo x)`\n# *x* [a](b)\x1b[2J\u202e<!--"
PEAKS = {
    "flops_per_s": {"bf16": 1e15, "fp16": 1e15, "fp32": 1e14},
    "bytes_per_s": 1e12,
    "cached_bytes_per_s": 1e13,
    "cache_bytes": 50_000_000,
    "launch_us": 1.0,
}
WOBBLE = (1.0, 1.002, 0.998, 1.001, 0.999, 1.003, 0.997)


def timing(us, **fields):
    """`us` is the rounds, or their median."""
    rounds = us if isinstance(us, list) else [us * factor for factor in WOBBLE]
    median = statistics.median(rounds)
    time = {"timer": "cupti", "median": median, "ci": [min(rounds), max(rounds)], "rounds": rounds}
    return {**time, "span": median, "host": 1.0, "calls": 70, **fields}


def result(backend, us=None, *, sweep="main", calls=None, case=None, **fields):
    case = {"dtype": "bf16", "heads": 8, "seq_q": 1024, "head_dim": 64, **(case or {})}
    case.setdefault("seq_kv", case["seq_q"])
    flops = 4 * case["heads"] * case["seq_q"] * case["seq_kv"] * case["head_dim"]
    error = {"relative": 2.2e-3, "worst_row": 3e-3, "max_abs": 1e-2, "pcc": 0.999997}
    return {
        "id": "/".join(f"{axis}={value}" for axis, value in case.items()),
        "sweep": sweep,
        "sweeps": [{"name": sweep, "calls": calls}],
        "backend": backend,
        "case": case,
        "status": "ok",
        "flops": {"dense": flops, "useful": flops},
        "bytes": 4 * case["heads"] * (case["seq_q"] + case["seq_kv"]) * case["head_dim"],
        **({"time_us": timing(us), "error": error} if us else {}),
        **fields,
    }


def run(results, *, measure=None, **fields):
    names = dict.fromkeys(entry["backend"] for entry in results)
    conditions = {"timer": "cupti", "cache": "cold", "load": "burst", "launch": "eager"}
    return {
        "format_version": 1,
        "name": "made-up",
        "plan": "plan",
        "environment": {"device": "Made-up GPU", "device_id": "cuda:0", "commit": "abc"},
        "measure": {**conditions, **(measure or {})},
        "peaks": PEAKS,
        "backends": [{"name": name, "use": name} for name in names],
        "results": results,
        **fields,
    }


def step(name, *results):
    parts = [{"id": part["id"], "calls": part["sweeps"][0]["calls"]} for part in results]
    return {"name": name, "parts": parts}


def kernel(name):
    sizes = {"grid": [132, 1, 1], "block": [384, 1, 1]}
    return {"name": name, "time_us": 9.0, "registers": 168, "shared_bytes": 65536, **sizes}


def counters(tensor_flops, dram_bytes=None):
    return {"tensor_flops": tensor_flops, "scalar_flops": 0, "dram_bytes": dram_bytes}


def quantised_run(lengths=(8192,), sweep="decode"):
    """int8 is faster than bf16, fp8 is slower but for a lossy kernel, and int4 is only wrong."""
    results = []
    for seq_kv in lengths:

        def on(backend, us, kv_dtype=None, loss=None, own=2.2e-3, seq_kv=seq_kv, **fields):
            case = {"seq_q": 1, "seq_kv": seq_kv, **({"kv_dtype": kv_dtype} if kv_dtype else {})}
            error = {"relative": own, "quantisation": loss}
            return result(
                backend, us * seq_kv / 8192, sweep=sweep, case=case, error=error, **fields
            )

        widens = {"notes": {"dequantised": "K and V"}}
        results += [
            on("flash", 100),
            on("torch.auto", 200),
            on("flash", 50, "int8", 0.008),
            on("torch.auto", 800, "int8", 0.008, **widens),
            on("flash", 130, "fp8_e4m3", 0.03),
            on("coarse", 40, "fp8_e4m3", 0.03, own=0.04, accuracy="fp8"),
            on("flash", 20, "int4", 0.1, status="wrong", reason="nibbles"),
        ]
    return run(results)


def hostile_run():
    text = {"notes": {HOSTILE: HOSTILE}, "cautions": [{"kind": HOSTILE, "detail": HOSTILE}]}
    results = []
    for dtype in ("bf16", "fp16"):
        where = {"sweep": HOSTILE, "case": {"dtype": dtype}}
        results += [
            result(HOSTILE, 10, kernels=[kernel(HOSTILE)], **text, **where),
            result("b", status="unsupported", reason=HOSTILE, **where),
            result("c", status="crashed", reason=HOSTILE, **where),
        ]
    made = run(results, name=HOSTILE, label=HOSTILE)
    made["environment"]["device"] = HOSTILE
    made["backends"][2].update(use=f"./{HOSTILE}.so", options={"key": HOSTILE})
    return made


def large_run(count):
    """Five backends, in sweeps of 100 cases."""
    results = []
    for index in range(count // 5):
        sweep, place = divmod(index, 100)
        case = {"heads": 1 + sweep, "seq_q": 64 * (1 + place % 10), "head_dim": 8 + place // 10 * 8}
        for speed, backend in enumerate(("flash", "cudnn", "efficient", "torch.flash", "math")):
            us = (5 + index / 10) * (1 + speed)
            kernels = [kernel(f"{backend}_forward_kernel")]
            results.append(result(backend, us, sweep=f"s{sweep}", case=case, kernels=kernels))
    return run(results)


def nights(seed, count, levels):
    """A series for each function of the night. Their noise is 0.5% of their own, 0.3% that all
    share and that lingers for a few nights, and a spike of up to 30% on one night in 25."""
    generator = random.Random(seed)
    runs, machine = [], 0.0
    for night in range(count):
        machine = 0.5 * machine + generator.gauss(0, 0.0026)
        results = []
        for index, level in enumerate(levels):
            spike = generator.uniform(0.02, 0.3) if generator.random() < 0.04 else 0
            us = 100 * level(night) * (1 + machine + generator.gauss(0, 0.005) + spike)
            results.append(result("flash", us, case={"heads": 1 + index}))
        runs.append(run(results, started=f"{date(2026, 1, 1) + timedelta(night)}T02:00:00Z"))
        runs[-1]["environment"]["commit"] = f"c{night}"
    return runs


def save(folder, *runs):
    paths = [folder / f"run{index}.json" for index in range(len(runs))]
    for path, made in zip(paths, runs, strict=True):
        path.write_text(json.dumps(made))
    return paths


def report(folder, *runs, flags=()):
    """Writes the runs into `folder`, and reports them into its `out`."""
    return execute("report", *save(folder, *runs), "--tables", *flags, folder=folder / "out")


def table_of(outcome):
    return pd.read_csv(outcome.folder / "results.csv")


def said(outcome):
    """The terminal report, whatever its wrapping."""
    return " ".join(outcome.stdout.split())
