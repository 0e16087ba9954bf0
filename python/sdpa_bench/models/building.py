"""Builds a model from its config, and makes the inputs to try it on."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from sdpa_bench.models.refusal import Refusal

_SHORTEST = 1 << 14
_LONGEST = 1 << 24
# No window is given under such a name.
_NOT_A_WINDOW = re.compile(
    r"vocab|token_i|_ids?$|max_pos|max_seq|max_length|theta|intermediate|ffn|rope|seed|embed"
)
_POSITIONS = ("max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len")
_MODEL_CLASSES = ("AutoModel", "AutoModelForCausalLM", "AutoModelForMaskedLM")


@dataclass
class Code:
    """Where a model's own code is, which the user has allowed to run."""

    place: str  # a folder or a repository
    revision: str | None = None

    def class_of(self, reference: str) -> Any:
        return get_class_from_dynamic_module(reference, self.place, revision=self.revision)


def build(written: dict[str, Any], code: Code | None) -> Any:
    written = {key: value for key, value in written.items() if key != "quantization_config"}
    written = getattr(transformers.PretrainedConfig, "_decode_special_floats", dict)(written)
    kind, remote = written["model_type"], written.get("auto_map") or {}
    architecture = next(iter(written.get("architectures") or []), "")
    if kind == "mistral" and "layer_types" in written:  # as AutoConfig has it
        kind, architecture, written = "ministral", "", written | {"model_type": "ministral"}
    is_known = kind in transformers.CONFIG_MAPPING
    own_class: Any = getattr(transformers, architecture, None) if is_known else None
    if remote and (not is_known or (architecture and own_class is None)):
        return _build_remote(written, code)
    if not is_known:
        raise Refusal(f"transformers {transformers.__version__} does not know it")
    config = transformers.CONFIG_MAPPING[kind].from_dict(written)
    config._experts_implementation = "eager"  # the grouped product has no fp32 form
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    if getattr(own_class, "config_class", None) is type(config):
        return own_class._from_config(config, **options)
    if type(config) in transformers.MODEL_MAPPING:
        return transformers.AutoModel.from_config(config, trust_remote_code=False, **options)
    # The config of one part of a model has no entry there.
    name = type(config).__name__.removesuffix("Config") + "Model"
    if not hasattr(transformers, name):
        raise Refusal("its config names no class of transformers under `architectures`")
    return getattr(transformers, name)._from_config(config, **options)


def _build_remote(written: dict[str, Any], code: Code | None) -> Any:
    if code is None:
        raise Refusal("its code is not in transformers; pass --allow-code if you trust that code")
    remote = written["auto_map"]
    names = [n for n in (*_MODEL_CLASSES, *remote) if n in remote and n.startswith("AutoModel")]
    if not names:
        raise Refusal("its `auto_map` names no model")
    model_class = code.class_of(remote[names[0]])
    has_config = "AutoConfig" in remote
    config_class = code.class_of(remote["AutoConfig"]) if has_config else model_class.config_class
    config = config_class.from_dict(written)
    return model_class._from_config(config, attn_implementation="eager", dtype=torch.float32)


@dataclass
class Trial:
    """Inputs to try."""

    tokens: int = 0
    is_limit: bool = False  # the model takes no more tokens than these
    media: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the shape, by argument
    any_duration: bool = False  # the sound could have had another length


def _integers(value: Any, key: str = "") -> Iterator[int]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _integers(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _integers(item, key)
    elif isinstance(value, int) and not _NOT_A_WINDOW.search(key):
        yield value


def _first(config: Any, *names: str) -> Any:
    return next(filter(None, (getattr(config, name, None) for name in names)), None)


def _images(config: Any) -> Iterator[Trial]:
    vision = _first(config, "vision_config", "encoder") or config
    if size := getattr(vision, "image_size", None):
        shape = (
            getattr(vision, "num_channels", 3),
            *([size] * 2 if isinstance(size, int) else size),
        )
        yield Trial(media={"pixel_values": (1, *shape)})
        if frames := getattr(vision, "num_frames", None):
            yield Trial(media={"pixel_values": (1, frames, *shape)})


def _sounds(config: Any, argument: str, long: int) -> Iterator[Trial]:
    bins = _first(config, "num_mel_bins", "feature_projection_input_dim", "feature_size")
    if not bins:
        yield Trial(media={argument: (1, 320 * long)}, any_duration=True)
        return
    if argument == "input_values":
        yield Trial(media={argument: (1, config.max_length, bins)})
    if positions := getattr(config, "max_source_positions", None):
        yield Trial(media={argument: (1, bins, 2 * positions)})
    for shape in ((1, 8 * long, bins), (1, bins, 8 * long)):
        yield Trial(media={argument: shape}, any_duration=True)


def trials_of(model: Any) -> Iterator[Trial]:
    """First at twice any size in the config, so that every window shows. Then at its limit."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    long = max(_SHORTEST, 2 * max(_integers(config.to_dict()), default=0)) + 24
    if long > _LONGEST:
        raise Refusal(f"its config holds a size past {_LONGEST // 2:,}, which may be a window")
    lengths = [(0, False)]
    if "input_ids" in takes or "decoder_input_ids" in takes:
        limit = _first(config.get_text_config(decoder=True), *_POSITIONS) or 0
        # RoBERTa's first positions are reserved.
        lengths = [(long, False), *((n, True) for n in range(limit, limit - 3, -1) if 1 < n < long)]
    media = [Trial()] if "input_ids" in takes else []
    media += _images(config) if "pixel_values" in takes else []
    for argument in ("input_features", "input_values"):
        media += _sounds(config, argument, long) if argument == model.main_input_name else []
    for trial in media:
        for tokens, is_limit in lengths:
            yield Trial(tokens, is_limit, trial.media, trial.any_duration)


def inputs_of(model: Any, trial: Trial) -> dict[str, torch.Tensor]:
    config, takes = model.config, inspect.signature(model.forward).parameters
    inputs = {name: torch.empty(shape) for name, shape in trial.media.items()}
    special = {*_integers([v for k, v in config.to_dict().items() if "token" in k])}
    word = next(token for token in range(3, 1 << 20) if token not in special)
    for name in ("input_ids", "decoder_input_ids"):
        if name in takes:
            inputs[name] = torch.full((1, trial.tokens), word)
    if config.model_type == "paligemma":  # only its caller marks the image's tokens as the prefix
        past_image = torch.arange(trial.tokens) >= config.text_config.num_image_tokens
        inputs["token_type_ids"] = past_image[None].long()
    return inputs | ({"use_cache": False} if "use_cache" in takes else {})
