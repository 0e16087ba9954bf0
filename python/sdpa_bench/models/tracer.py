"""A model's kinds of attention layer, and what they leave out. Every layer is accounted for."""

from __future__ import annotations

import copy
import inspect
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from sdpa_bench.models.attention import (
    SOFTMAXES,
    Attention,
    behind_weights,
    factors_of,
    product_behind,
)
from sdpa_bench.models.building import Code, Trial, build, inputs_of, keys_read, trials_of
from sdpa_bench.models.graph import Node
from sdpa_bench.models.recorder import KeepLiterals, Recorder
from sdpa_bench.models.refusal import Inexpressible, Refusal
from sdpa_bench.models.visibility import Axes

_ATTENTION = re.compile(r"(Attention|Attn|MLA)(V?\d)?$")
_RECURRENT = re.compile(r"(Linear|Lightning)Attention$|ShortConv$|RecurrentBlock$")
_VISION = "vision|visual|image"
_CROSS = "cross|encoder_attn|EncDec"
_OF_MEDIA = ("encoder", "cross-attention", "vision")  # the parts whose keys an image or sound gives
# What an attention that text does not reach belongs to, by its path.
_IDLE = {
    _VISION: "the vision tower",
    "audio|speech|sound|talker|token2wav|codec": "the audio tower",
    _CROSS: "cross-attention to another input",
    "mtp": "multi-token prediction",
}


def trace(config: dict[str, Any], code: Code | None = None) -> dict[str, Any]:
    """The model as `sdpa-bench describe --json` has it, and `reads`. Raises Refusal."""
    recorder = Recorder()
    try:
        with _on_meta(recorder):
            model = build(copy.deepcopy(config), code)
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(f"transformers cannot build it: {_text_of(error)}") from error
    for weight in model.parameters():
        recorder.forget(weight)
    traced = _Trace(model, recorder)
    trial = traced.run()
    try:
        return traced.description(trial) | {"reads": keys_read(config, model.config)}
    except Refusal as refusal:
        raise Inexpressible(str(refusal)) from refusal


@contextmanager
def _on_meta(recorder: Recorder) -> Iterator[None]:
    with torch.no_grad(), torch.device("meta"), KeepLiterals(), recorder:
        yield


def _text_of(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _is_inside(path: str, outer: str) -> bool:
    return f"{path}.".startswith(f"{outer}.")


def _is_state_space(module: Any) -> bool:
    """Mamba and the delta rules: a short convolution and a learned decay, and no attention."""
    return (
        any(isinstance(child, torch.nn.Conv1d) for child in module.children())
        and any(name.endswith("A_log") for name, _ in module.named_parameters())
        and not any(_ATTENTION.search(type(m).__name__) for m in list(module.modules())[1:])
    )


class _Trace:
    def __init__(self, model: Any, recorder: Recorder) -> None:
        self._model, self._recorder = model.eval(), recorder
        self._modules = dict(model.named_modules())
        self._calls: Counter[str] = Counter()
        self._stack: list[str] = []
        self._recurrent: set[str] = set()  # unless a softmax is found in them
        named = []
        for path, module in self._modules.items():
            self._watch(path, module)
            if _is_state_space(module):
                # They loop over the sequence, which would take minutes here.
                module.forward = lambda hidden_states, *_, **__: hidden_states.clone()
                self._recurrent.add(path)
            elif _ATTENTION.search(type(module).__name__):
                named.append(path)
            if _RECURRENT.search(type(module).__name__):
                self._recurrent.add(path)
            if path in named[-1:] or isinstance(module, torch.nn.Dropout):
                module.train()  # so that its dropout shows
        self._attentions = [a for a in named if not any(b.startswith(f"{a}.") for b in named)]

    def _watch(self, path: str, module: Any) -> None:
        def enter(*_: Any) -> None:
            self._calls[path] += 1
            self._stack.append(self._recorder.module)
            self._recorder.module = path

        def leave(*_: Any) -> None:
            self._recorder.module = self._stack.pop()

        module.register_forward_pre_hook(enter)
        module.register_forward_hook(leave, always_call=True)

    def run(self) -> Trial:
        """Runs the first trial that the model takes."""
        model, failures = self._model.base_model, []
        if self._model.main_input_name not in inspect.signature(model.forward).parameters:
            model = self._model
        for trial in trials_of(model):
            self._recorder.nodes.clear()
            self._calls.clear()
            try:
                with _on_meta(self._recorder):
                    inputs = inputs_of(model, trial)
                    for name in trial.media:
                        self._recorder.forget(inputs[name])
                    model(**inputs)
            except Refusal as refusal:
                raise Refusal(f"its code cannot be followed: {refusal}") from refusal
            except Exception as error:
                failures.append(_text_of(error))
            else:
                return trial
        if not failures:
            raise Refusal("its config gives no size for an input of text, images or sound")
        raise Refusal(f"its code does not run on the inputs that were tried ({failures[0]})")

    def description(self, trial: Trial) -> dict[str, Any]:
        found = list(self._find_attentions())
        self._recurrent -= {self._owner(attention.softmax) for attention in found}
        kinds: list[Axes] = []
        left_out = self._idle(found)
        for attention in found:
            if attention.rows == 1:
                left_out.append("the pooling head")
                continue
            with _blaming(attention.softmax.module):
                kinds.append(self._kind_of(attention, trial))
        self._require_all_explained(found, trial)
        if count := sum(self._calls[path] for path in self._recurrent):
            left_out.append(f"{count} recurrent layer{'s' * (count > 1)}")
        if any("topk" in kind for kind in kinds):
            left_out.append("the indexer that chooses the keys")
        if not kinds:
            raise Refusal("it has no softmax attention")
        distinct = [kind for i, kind in enumerate(kinds) if kind not in kinds[:i]]
        return {
            "source": f"traced in transformers {transformers.__version__}",
            "layers": [{"calls": kinds.count(kind)} | kind for kind in distinct],
            "left_out": sorted(set(left_out)),
        }

    def _owner(self, node: Node) -> str | None:
        return next((path for path in self._attentions if _is_inside(node.module, path)), None)

    def _find_attentions(self) -> Iterator[Attention]:
        outputs: dict[Node, list[Node]] = {}
        for product in self._recorder.nodes:
            for node in behind_weights(product):
                outputs.setdefault(node, []).append(product)
        for node in self._recorder.nodes:
            if node.name not in SOFTMAXES:
                continue
            with _blaming(node.module):
                scores = product_behind(node)
                if scores and len(outputs.get(node, [])) == 1:
                    yield Attention(node, scores, outputs[node][0])
                elif scores:
                    raise Refusal("its softmax is not simply multiplied by V")
                elif self._owner(node):
                    raise Refusal("it has a softmax that is not over one product of Q and K")

    def _kind_of(self, attention: Attention, trial: Trial) -> Axes:
        path = self._owner(attention.softmax) or attention.softmax.module
        rows, keys = attention.rows, attention.keys
        if not trial.media and not trial.tokens <= rows == keys:
            raise Refusal(
                f"{trial.tokens} tokens give {rows} rows and {keys} keys, so it compresses them "
                "or attends in blocks"
            )
        kind = self._part_of(path, trial) | attention.geometry()
        for name, length in (("seq_q", rows), ("seq_kv", keys)):
            is_free = trial.any_duration or (0 < trial.tokens <= length and not trial.is_limit)
            kind |= {} if is_free else {name: length}
        if trial.media and "seq_kv" in kind and kind.get("part") in _OF_MEDIA:
            kind["fixed_length"] = True
        module = self._modules[path]
        is_folded = len(attention.softmax.layout.shape) == 3  # windows may hide among the heads
        if is_folded and not any(
            type(v) is int and v == kind["heads"] for v in vars(module).values()
        ):
            raise Refusal("it attends within windows or groups of the input")
        kind |= self._sinks_of(module, attention, kind)
        rank, rope = (getattr(module, n, None) for n in ("kv_lora_rank", "qk_rope_head_dim"))
        if rank and rope is not None and kind["kv_heads"] == kind["heads"]:
            kind["latent"] = [rank + rope, rank]
        both_ways = getattr(getattr(module, "config", None), "use_bidirectional_attention", None)
        if both_ways in (True, "all") and "causal" in kind and "prefix" not in kind:
            raise Refusal("its config says that it is bidirectional, but its mask is causal")
        return kind

    def _part_of(self, path: str, trial: Trial) -> Axes:
        config = self._model.config
        if any(getattr(c, "is_encoder_decoder", False) for c in (config, type(config))):
            if "decoder" not in path and not type(self._model).__name__.endswith("Decoder"):
                return {"part": "encoder"}
            return {"part": "cross-attention" if re.search(_CROSS, path) else "decoder"}
        if trial.media and trial.tokens:
            return {"part": "vision" if re.search(_VISION, path) else "text"}
        return {}

    def _sinks_of(self, module: Any, attention: Attention, kind: Axes) -> Axes:
        """Some models leave the sink out of the softmax, and scale by the log-sum-exp instead."""
        has_sinks = any("sink" in name for name, _ in module.named_parameters())
        rescales = any(
            node.name == "logsumexp" and node.module == attention.softmax.module
            for node in self._recorder.nodes
        )
        if rescales != has_sinks and "sinks" not in kind:
            raise Refusal("it has sinks, or rescales its output, in a way that no axis gives")
        return {"sinks": True} if rescales else {}

    def _require_all_explained(self, found: list[Attention], trial: Trial) -> None:
        owners = {self._owner(attention.softmax) for attention in found}
        for path in self._attentions:
            if self._calls[path] and path not in owners | self._recurrent:
                raise Refusal(f"in {path}, the attention has no softmax that could be followed")
        explained = {attention.scores for attention in found}
        for node in self._recorder.nodes if trial.tokens and not trial.is_limit else ():
            is_pairwise = factors_of(node) and min(node.layout.shape[1:]) >= trial.tokens
            if is_pairwise and node not in explained and not self._owner(node):
                raise Refusal(f"in {node.module}, every pair of tokens meets without a softmax")

    def _idle(self, found: list[Attention]) -> list[str]:
        """The parts whose attention did not run."""
        paths = [path for path in self._attentions if not self._calls[path]]
        for tower in ("vision", "audio"):  # which may have no attention
            has_run = any(tower in attention.softmax.module for attention in found)
            if getattr(self._model.config, f"{tower}_config", None) and not has_run:
                paths.append(tower)
        names = []
        for path in paths:
            name = next((name for words, name in _IDLE.items() if re.search(words, path)), None)
            outermost = self._outermost_idle(path) if name is None else ""
            if name is None and re.search(r"\.\d+(\.|$)", outermost):
                raise Refusal(f"the attention in {path} did not run")
            names.append(name or f"the attention in {outermost}")
        return names

    def _outermost_idle(self, path: str) -> str:
        steps = path.split(".")
        outer = (".".join(steps[:end]) for end in range(1, len(steps) + 1))
        return next(o for o in outer if not any(_is_inside(run, o) for run in self._calls))


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"in {path}, {refusal}") from refusal
