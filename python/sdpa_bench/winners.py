"""`use`: sends PyTorch's calls of attention to the verified winners of a run."""

import hashlib
import json
import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from sdpa_bench import api, installation
from sdpa_bench.backends.pytorch.as_sdpa import load_as_sdpa
from sdpa_bench.backends.pytorch.sdpa import KERNELS
from sdpa_bench.calls import kernel, router
from sdpa_bench.calls.functional import BOTTOM_RIGHT, NOT_CAUSAL, TOP_LEFT
from sdpa_bench.calls.interception import Attend, intercept, pytorch, release
from sdpa_bench.calls.router import Family, Router, Server
from sdpa_bench.calls.spot_check import SpotChecked
from sdpa_bench.capture import Rules
from sdpa_bench.matching import MaskMatcher
from sdpa_bench.program import InputError
from sdpa_bench.runs import Run

PYTORCH = Server("torch.auto", pytorch)

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "bool": torch.bool}
_CAUSAL = {"none": NOT_CAUSAL, "top_left": TOP_LEFT, "bottom_right": BOTTOM_RIGHT}


class Used:
    """`calls` has how many calls each backend has served. PyTorch's own choice is "torch.auto"."""

    def __init__(self, routing: Router) -> None:
        self._routing = routing

    @property
    def calls(self) -> dict[str, int]:
        return dict(self._routing.calls)

    def __enter__(self) -> "Used":
        intercept(self._routing.attend)
        return self

    def __exit__(self, *_: object) -> None:
        release(self._routing.attend)

    def __repr__(self) -> str:
        return f"Used(calls={self.calls})"


class _Measured(NamedTuple):
    seq_q: int
    seq_kv: int
    backends: list[str]  # the quickest first


def _family_of(route: Mapping[str, Any], device: str) -> Family:
    """A case with rules stands for calls that have them all, and causality, in their mask."""
    case = route["case"]
    family = Family(
        device,
        _DTYPES[case["dtype"]],
        *(case[size] for size in ("batch", "heads", "kv_heads", "head_dim", "head_dim_v")),
        causal=router.plainest(_CAUSAL[case["causal"]], case["seq_q"], case["seq_kv"]),
        mask=_DTYPES.get(route["mask_dtype"]),
        dropout=case["dropout"],
        scale=router.rounded_scale(case["scale"], case["head_dim"]),
        has_gradients=case["pass"] == "train",
    )  # type: ignore[misc]
    rules = Rules.of(case)
    if not rules.exceeds_causality:
        return family
    # The captured prompt is square, and its next token is at the bottom right.
    if rules.causal == "top_left" and case["seq_q"] == case["seq_kv"]:
        rules = rules._replace(causal="bottom_right")
    return family._replace(causal=NOT_CAUSAL, rules=(rules,))


def _forcing(name: str) -> Attend:
    def attend(*call: Any) -> Tensor:
        with sdpa_kernel(KERNELS[name]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return pytorch(*call)
            except RuntimeError as error:
                if "No available kernel" in str(error) or "No viable backend" in str(error):
                    raise NotImplementedError(str(error)) from error
                raise

    return attend


def _with_pytorchs_flags(function: Attend) -> Attend:
    def attend(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Any,
        dropout: float,
        causal: int,
        *rest: Any,
    ) -> Tensor:
        causal = router.plainest(causal, query.size(2), key.size(2))
        if causal == BOTTOM_RIGHT:
            raise NotImplementedError("PyTorch's signature cannot say bottom_right")
        # It may write each result to the same memory.
        return function(query, key, value, mask, dropout, bool(causal), *rest).clone()

    return attend


class _Winners:
    def __init__(self, run: Run, allow_code: bool) -> None:
        self._run = run
        self._allow_code = allow_code or run.verdict["made_here"]
        self._device = run.data["environment"]["device_id"].partition(":")[0]
        self._backends = {backend["name"]: backend for backend in run.data["backends"]}
        self._servers: dict[str, Server] = {}
        self._measured: defaultdict[Family, list[_Measured]] = defaultdict(list)
        for route in run.verdict["routes"]:
            lengths = (route["case"]["seq_q"], route["case"]["seq_kv"])
            self._measured[_family_of(route, self._device)].append(
                _Measured(*lengths, route["backends"])
            )
        winners = {route["backends"][0] for route in run.verdict["routes"] if route["backends"]}
        if not winners:
            raise InputError(
                f"{run.folder} has no verified time for a call that scaled_dot_product_attention "
                "can make, by a backend that can stand in for it"
            )
        for name in sorted(winners):  # now, so that the block does not fail half-way
            self._server(name)

    def matcher(self) -> MaskMatcher | None:
        rules = {each: None for family in self._measured for each in family.rules}
        return MaskMatcher([each for each in rules if isinstance(each, Rules)]) if rules else None

    def _cases_of(self, family: Family) -> list[_Measured]:
        """Those with rules that the call's mask stands for, and those with a mask of its type."""
        alike = [family._replace(mask=None, rules=(rules,)) for rules in family.rules]
        alike.append(family._replace(rules=()))
        return [case for each in alike for case in self._measured.get(each, ())]

    def like_lengths(self, family: Family, seq_q: int, seq_kv: int) -> range:
        winners = {tuple(case.backends[:1]) for case in self._cases_of(family)}
        return router.ANY_LENGTH if len(winners) <= 1 else range(seq_kv, seq_kv + 1)

    def of(self, family: Family, seq_q: int, seq_kv: int) -> Iterator[Server]:
        def distance(case: _Measured) -> float:
            return abs(math.log(case.seq_q / seq_q)) + abs(math.log(case.seq_kv / seq_kv))

        if not (cases := self._cases_of(family)):
            return
        for name in min(cases, key=distance).backends:
            try:
                yield self._server(name)
            except InputError:  # a runner-up that has changed
                continue

    def _server(self, name: str) -> Server:
        if name not in self._servers:
            self._servers[name] = self._load(self._backends[name])
        return self._servers[name]

    def _require_unchanged(self, name: str, file: Path, digest: str) -> None:
        if not file.is_file():
            raise InputError(f"{file}, which the run verified as part of {name}, is gone")
        if not digest or not hashlib.sha256(file.read_bytes()).hexdigest().startswith(digest):
            raise InputError(f"{file} has changed since the run verified {name}; run it again")

    def _load(self, backend: Mapping[str, Any]) -> Server:
        name, use, options = backend["name"], backend["use"], backend["options"]
        if use == "torch.auto":
            return PYTORCH if name == PYTORCH.name else Server(name, pytorch)
        if use in KERNELS:
            return Server(name, _forcing(use))
        options = {key: os.path.expanduser(value) for key, value in options.items()}
        key = json.dumps([use, backend["hash"], options])
        if "/" not in use:
            self._require_unchanged(name, installation.plugin(self._device, use), backend["hash"])
            kernel.register(key, use, None, options.get)
            return router.native(name, key)

        if not self._allow_code:
            raise InputError(
                f"{self._run.folder} comes from another host, and its winner {name} is the code in "
                f"{use}; pass allow_code=True if you trust it"
            )
        use = os.path.expanduser(use)
        is_script = ".py:" in Path(use).name
        file = Path(use.rpartition(":")[0] if is_script else use)
        if is_script and (moved := self._run.folder / "functions" / file.name).is_file():
            file, use = moved, f"{moved}:{use.rpartition(':')[2]}"
        self._require_unchanged(name, file, backend["hash"])
        for source, digest in self._run.data.get("sources", {}).items():
            self._require_unchanged(name, Path(source).expanduser(), digest)
        if is_script:
            try:
                function = load_as_sdpa(use, options)
            except ImportError as error:
                raise InputError(f"{name} cannot be loaded: {error}") from error
            return Server(name, SpotChecked(name, _with_pytorchs_flags(function)))
        kernel.register(key, name, file, options.get)
        return Server(name, SpotChecked(name, router.native(name, key).attend))


def use(run: Run | str | os.PathLike[str], *, allow_code: bool = False) -> Used:
    """Inside the block, each scaled_dot_product_attention goes to the verified winner of its case.

    `run` may be the folder of one. A call that differs from a case only in its lengths goes where
    the nearest case would, and any other call goes to PyTorch. A run from another host may name a
    plugin or a script only with `allow_code`.
    """
    winners = _Winners(run if isinstance(run, Run) else api.load(run), allow_code)
    return Used(Router(winners, PYTORCH, winners.matcher()))
