"""Reads what sdpa-bench wrote."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from ..process import Refusal

Json = dict[str, Any]
Race = Callable[[Json, Json], bool]  # asked of our result and the best peer's


def read_run(path: Path) -> Json:
    """`path` is a results.json, or its folder."""
    try:
        run: Json = json.loads((path / "results.json" if path.is_dir() else path).read_bytes())
    except ValueError as error:
        raise Refusal(f"{path} is not JSON: {error}") from error
    if not isinstance(run, dict) or "results" not in run:
        raise Refusal(f"{path} holds no results")
    return run


def time_us(result: Json) -> float:
    return float(result["time_us"]["median"])


def has_read_loop(result: Json) -> bool:
    return bool(result["time_us"].get("read_loop"))


def of_read_loop(result: Json) -> float:
    """Its speed, as a share of that of the loop which only reads the case's bytes."""
    if not has_read_loop(result):
        raise LookupError(f"no read loop ran beside {result['id']}")
    return float(median(result["time_us"]["read_loop"]) / time_us(result))


def faults(results: Iterable[Json]) -> list[Json]:
    return [result for result in results if result["status"] in ("wrong", "crashed", "timeout")]


def times_by_case(results: Iterable[Json]) -> dict[str, dict[str, float]]:
    """For each case, the median in microseconds of each backend that was right."""
    cases: dict[str, dict[str, float]] = {}
    for result in results:
        times = cases.setdefault(result["id"], {})
        if result["status"] == "ok" and result.get("time_us"):
            times[result["backend"]] = time_us(result)
    return cases


@dataclass
class Run:
    """Gives the values of figures. A gap would flatter them, so it is a LookupError."""

    data: Json

    def of(self, backend: str = "flash", **axes: object) -> list[Json]:
        """The backend's results with these axes. All must be ok."""
        return self._those(backend, lambda r: all(r["case"][a] == v for a, v in axes.items()))

    def of_sweep(self, sweep: str, backend: str = "flash") -> list[Json]:
        return self._those(backend, lambda result: result["sweep"] == sweep)

    def _those(self, backend: str, counts: Callable[[Json], bool]) -> list[Json]:
        results = [r for r in self.data["results"] if r["backend"] == backend and counts(r)]
        for result in results:
            if result["status"] != "ok":
                raise LookupError(f"{backend} is {result['status']} on {result['id']}")
        if not results or not self.data["complete"]:
            raise LookupError(f"{backend} did not run every case")
        return results

    def races(self) -> Iterator[tuple[Json, Json]]:
        """Our result and the best peer's, but for the cases that every peer refuses."""
        for backend in self.data["backends"]:
            if backend["unavailable"]:
                raise LookupError(f"{backend['name']} is unavailable")
        for ours in self.of():
            peers = [r for r in self.data["results"] if r["id"] == ours["id"] and r is not ours]
            if timed := [peer for peer in peers if peer["status"] == "ok"]:
                yield ours, min(timed, key=time_us)
            elif any(peer["status"] != "unsupported" for peer in peers):
                raise LookupError(f"no peer has a time for {ours['id']}")

    def speedups(self, counts: Race = lambda _ours, _peer: True) -> list[float]:
        """Of the races that count, which may be none."""
        if races := list(self.races()):
            return [time_us(peer) / time_us(ours) for ours, peer in races if counts(ours, peer)]
        raise LookupError("no peer takes any case")

    def of_peak(self, result: Json) -> float:
        peak = self.data["peaks"]["flops_per_s"][result["case"]["dtype"]]
        return float(result["flops"]["useful"] / time_us(result) * 1e6 / peak)
