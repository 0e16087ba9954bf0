"""Builds a model from its config, and makes the inputs to try it on."""

from __future__ import annotations

import dataclasses
import difflib
import importlib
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
    kind = written["model_type"]
    if code and _own_classes(written):
        return _build_remote(written, code)
    architecture = next(iter(written.get("architectures") or []), "")
    if _has_foreign_class(written) or (
        _own_classes(written) and kind not in transformers.CONFIG_MAPPING
    ):
        raise Refusal("its code is not in transformers; pass --allow-code if you trust that code")
    if kind == "mistral" and "layer_types" in written:  # as AutoConfig has it
        architecture, written = "", written | {"model_type": "ministral"}
    config = _config_of(written)
    config._experts_implementation = "eager"  # the grouped product has no fp32 form
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    named_class = _class_named(architecture, type(config))
    for part in (config, *(getattr(config, name, None) for name in config.sub_configs)):
        if getattr(named_class, "config_class", None) is type(part):
            return named_class._from_config(part, **options)
    if type(config) in transformers.MODEL_MAPPING:
        return transformers.AutoModel.from_config(config, trust_remote_code=False, **options)
    # The config of one part of a model has no entry there.
    name = type(config).__name__.removesuffix("Config") + "Model"
    if not hasattr(transformers, name):
        raise Refusal("its config names no class of transformers under `architectures`")
    return getattr(transformers, name)._from_config(config, **options)


def _class_named(architecture: str, config_class: type) -> Any:
    """Transformers does not export the classes of some parts, such as an encoder."""
    if not architecture or hasattr(transformers, architecture):
        return getattr(transformers, architecture, None)
    name = config_class.__module__.replace(".configuration_", ".modeling_")
    try:
        return getattr(importlib.import_module(name), architecture, None)
    except ModuleNotFoundError:
        return None


def _own_classes(written: dict[str, Any]) -> list[str]:
    """The models that `auto_map` names, the plainest first."""
    remote = written.get("auto_map") or {}
    return [
        remote[n] for n in (*_MODEL_CLASSES, *remote) if n in remote and n.startswith("AutoModel")
    ]


def _has_foreign_class(written: dict[str, Any]) -> bool:
    classes = [reference.rpartition(".")[2] for reference in _own_classes(written)]
    names = [*classes, *(written.get("architectures") or [])[:1]]
    return bool(classes) and not all(hasattr(transformers, name) for name in names)


def _config_of(written: dict[str, Any]) -> Any:
    kind, text = written["model_type"], written.get("text_config")
    text = text if isinstance(text, dict) else {}
    version, known = f"transformers {transformers.__version__}", transformers.CONFIG_MAPPING
    if kind not in known:
        near = difflib.get_close_matches(kind.lower(), list(known.keys()), 1, 0.8)
        raise Refusal(f"{version} does not know it" + "".join(f" (is it '{n}'?)" for n in near))
    if _has_foreign_class(text):
        raise Refusal("its text_config has code of its own; save that as a config beside its code")
    try:
        return known[kind].from_dict(written)
    except (KeyError, ValueError) as error:
        if (inner := text.get("model_type", kind)) in known:
            raise
        raise Refusal(f"{version} does not know '{inner}', the type of its text_config") from error


def _defaults_of(config_class: Any) -> dict[str, int | None]:
    defaults = dict.fromkeys(config_class.attribute_map)
    defaults |= {n: p.default for n, p in inspect.signature(config_class).parameters.items()}
    if dataclasses.is_dataclass(config_class):
        defaults |= {each.name: each.default for each in dataclasses.fields(config_class)}
    return {name: value if type(value) is int else None for name, value in defaults.items()}


def keys_read(written: dict[str, Any], config: Any) -> dict[str, Any]:
    """Where in the file the model's sizes belong, and the keys there with their defaults."""
    text = getattr(config, "text_config", None)
    has_text = isinstance(text, transformers.PretrainedConfig)
    section = "text_config" if has_text else config.base_config_key
    keys = _defaults_of(type(text if has_text else config))
    if isinstance(written.get(section), dict):
        return {"section": section, "keys": keys}
    return {"section": "", "keys": keys | _defaults_of(type(config))}


def _build_remote(written: dict[str, Any], code: Code) -> Any:
    remote = written["auto_map"]
    model_class = code.class_of(_own_classes(written)[0])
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
        if frames := getattr(config, "max_length", None):
            yield Trial(media={argument: (1, frames, bins)})
        else:
            yield Trial(media={argument: (1, 320 * long)}, any_duration=True)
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
