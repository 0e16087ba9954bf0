"""Checks our CUDA kernels on a GPU, and holds a run of configs/hopper.yaml to its targets."""

import filecmp
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from ..figures.bench import Bench, cases_of
from ..figures.runs import Json, faults, read_run, times_by_case
from ..figures.tables import Verdict, cell, markdown, verdict_of
from ..process import Refusal

OURS = ("flash", "efficient")
OUR_FLAGS = ("--backend", ",".join(OURS))


@dataclass(frozen=True)
class Target:
    sweep: str
    least: float  # of our speed over the peer's, in every case
    mean: float | None = None  # the same for the geometric mean
    peer: str = "best peer"  # or one backend, or "bandwidth"
    ours: tuple[str, ...] = OURS


TARGETS = (
    Target("paper", 0.97, mean=1.03),
    Target("models", 1.0),
    Target("cube", 2.0),
    Target("bert", 1.25),
    Target("decode-alone", 1.1),
    Target("decode-saturated", 0.98),
    Target("sparse", 1.1),
    Target("fp32", 1.2),
    Target("backward", 0.9, peer="cudnn", ours=("flash",)),
    Target("backward", 1.0, peer="torch.flash", ours=("flash",)),
    Target("paged-decode", 0.85, peer="bandwidth"),
)

Timed = tuple[float, str]  # microseconds, and whose


def contenders(run: Json, target: Target, case: Json) -> tuple[Timed | None, Timed | None]:
    """The fastest of ours, and the fastest peer."""
    times = times_by_case(run["results"]).get(case["id"], {})
    ours = [(time, name) for name, time in times.items() if name in target.ours]
    if target.peer == "bandwidth":
        rate = (run.get("peaks") or {}).get("bytes_per_s")
        peers = [(1e6 * case["bytes"] / rate, "bandwidth")] if rate else []
    elif target.peer == "best peer":
        peers = [(t, name) for name, t in times.items() if name.startswith(("cudnn", "torch."))]
    else:
        peers = [(time, name) for name, time in times.items() if name == target.peer]
    return min(ours, default=None), min(peers, default=None)


def verdict(ratio: float | None, least: float) -> list[str]:
    ratios = [] if ratio is None else [ratio]
    return [f"{ratio:.3f}" if ratios else "", f"{least}", verdict_of(ratios, least).value]


def rows_of(run: Json, target: Target, shipped: list[Json]) -> list[list[str]]:
    """A row for each case of the config, so that a part of a sweep cannot pass for all of it."""
    cases = [case for case in shipped if case["sweep"] == target.sweep]
    rows, ratios = [], []
    for case in cases:
        ours, peer = contenders(run, target, case)
        ratio = peer[0] / ours[0] if ours and peer else None
        names = [f"{timed[1]} {timed[0]:.1f}" if timed else "" for timed in (ours, peer)]
        rows.append([target.sweep, case["id"], *names, *verdict(ratio, target.least)])
        ratios += [ratio] if ratio else []
    if not cases:
        return [[target.sweep, "", "", "", *verdict(None, target.least)]]
    if target.mean:
        mean = geometric_mean(ratios) if len(ratios) == len(cases) else None
        rows.append([target.sweep, "geometric mean", "", "", *verdict(mean, target.mean)])
    return rows


def conditions(run: Json) -> str:
    facts = [f"{key}: {value}" for key, value in run["environment"].items()]
    clocks = [(result.get("time_us") or {}).get("clock_mhz") for result in run["results"]]
    if known := [clock for clock in clocks if clock]:
        facts.append(f"clock: {min(known):.0f} to {max(known):.0f} MHz")
    # A win over the peers that are left says less.
    facts += [
        f"{backend['name']} was unavailable: {backend['unavailable']}"
        for backend in run["backends"]
        if backend.get("unavailable")
    ]
    return "\n".join(f"- {cell(fact)}" for fact in facts)


def targets(program: Path, results: Path) -> tuple[str, bool]:
    """Gives a table, and whether every target was met with none of our results wrong."""
    run = read_run(results)
    shipped = cases_of(program, "hopper")
    try:
        facts = conditions(run)
        rows = [row for target in TARGETS for row in rows_of(run, target, shipped)]
        rows += [
            [fault["sweep"], fault["id"], fault["backend"], "", "", "", fault["status"]]
            for fault in faults(run["results"])
            if fault["backend"] in OURS
        ]
    except (AttributeError, KeyError, TypeError) as error:
        raise Refusal(f"{results} is not as sdpa-bench writes it: {error!r}") from error
    head = ["sweep", "case", "ours, µs", "peer, µs", "speed ÷ peer's", "target", "verdict"]
    all_met = all(row[-1] == Verdict.MET.value for row in rows)
    return f"{facts}\n\n{markdown(head, rows)}", all_met


def is_sound(run: Json) -> bool:
    right = {result["backend"] for result in run["results"] if result["status"] == "ok"}
    return right == set(OURS) and not faults(run["results"])


def repeats(bench: Bench) -> bool:
    """Whether two processes give the same bits, where blocks draw tiles and where they merge."""
    case = ["--heads", "16", "--head-dim", "128", "--seq-kv", "4096", "--seq-q", "1,2048"]
    case += ["--causal", "bottom_right"]
    folders = [bench.out / name for name in ("first", "second")]
    runs = [bench.run(f.name, "support", *case, *OUR_FLAGS, "--save-tensors") for f in folders]
    same = all(map(is_sound, runs)) and all(
        filecmp.cmp(folders[0] / a["tensors"], folders[1] / b["tensors"], shallow=False)
        for a, b in zip(runs[0]["results"], runs[1]["results"], strict=True)
    )
    for folder in folders if same else ():
        shutil.rmtree(folder)
    return same


def is_sanitary(bench: Bench, sanitizer: str, tool: str, cases: list[str]) -> bool:
    name = f"{tool}-{cases[-1]}"
    logs = bench.out / name
    # A resumed run would launch nothing, and so be clean.
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir()
    under = [sanitizer, "--tool", tool, "--target-processes", "all"]
    under += ["--log-file", str(logs / "sanitizer-%p.log")]
    flags = ["--set", "dtype=bf16", "--set", "measure.timeout=300s"]
    run = bench.run(name, *cases, *OUR_FLAGS, *flags, under=under)
    lines = [line for log in logs.glob("sanitizer-*.log") for line in log.read_text().splitlines()]
    summaries = [line for line in lines if "ERROR SUMMARY" in line]
    return is_sound(run) and bool(summaries) and all(": 0 errors" in line for line in summaries)


def checks(bench: Bench, checked: Json) -> list[list[str]]:
    def state(passed: bool) -> str:
        return "passed" if passed else "failed"

    rows = [["the hard cases", state(is_sound(checked))]]
    rows.append(["the same bits twice", state(repeats(bench))])
    sanitizer = shutil.which("compute-sanitizer")
    if not sanitizer:
        return [*rows, ["compute-sanitizer", "not on the PATH"]]
    # The hard cases are too small to reach the wide tiles, the clusters or the counter.
    for cases in (["check"], ["support", "hopper-tuning"]):
        for tool in ("memcheck", "synccheck"):
            passed = is_sanitary(bench, sanitizer, tool, cases)
            rows.append([f"{tool} on {cases[-1]}", state(passed)])
    return rows


def figures(bench: Bench) -> tuple[str, bool]:
    checked = bench.run("check", "check", *OUR_FLAGS)
    for backend in checked["backends"]:
        if backend.get("unavailable"):
            raise Refusal(f"{backend['name']} is unavailable: {backend['unavailable']}")
    bench.run("speed", "hopper")
    table, met = targets(bench.program, bench.out / "speed")
    rows = checks(bench, checked)
    passed = met and all(state == "passed" for _, state in rows)
    return f"{table}\n\n{markdown(['check', 'result'], rows)}", passed
