"""`run`, `check`, `flops` and `load`: the program's commands as functions."""

import json
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sdpa_bench import functions, program
from sdpa_bench.program import InputError
from sdpa_bench.runs import Run

PathLike = str | os.PathLike[str]
Config = PathLike | Mapping[str, Any]
# As in a config's `backends`, where a function may stand for a name or a path.
Backend = PathLike | Callable[..., Any] | Mapping[str, Any]
Backends = Backend | Sequence[Backend]

# Keywords that are flags. Any other is an axis or a key of `measure`.
_FLAGS = {
    "against", "allow_code", "counters", "device", "fail_fast", "filter", "force",
    "no_remote_code", "python", "quick", "resume", "save_tensors", "shard", "tables", "threshold",
    "trace", "with_names",
}  # fmt: skip
_LONG_FORM = {"name", "use", "options", "python"}
_MOST_LISTED = 16384


def _plain(value: Any) -> Any:
    """For what JSON lacks: a range, a path, a torch.dtype, NumPy's numbers."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)


def _json(value: Any) -> str:
    return json.dumps(value, default=_plain, ensure_ascii=False)


def _text(value: Any) -> str:
    plain = json.loads(_json(value))
    return "none" if plain is None else plain if isinstance(plain, str) else _json(plain)


def _flags(keywords: Mapping[str, Any]) -> list[str]:
    words = []
    for keyword, value in keywords.items():
        flag = "--" + keyword.replace("_", "-")
        if keyword == "measure":
            words += [f"--set=measure.{key}={_text(each)}" for key, each in value.items()]
        elif keyword not in _FLAGS:
            words.append(f"--set={keyword.removesuffix('_')}={_text(value)}")
        elif value is True:
            words.append(flag)
        elif value is not False and value is not None:
            words.append(f"{flag}={_text(value)}")
    return words


def _listed(backends: Backends) -> list[Any]:
    if isinstance(backends, Mapping) and not backends.keys() & _LONG_FORM:
        return [{"name": name, "use": use} for name, use in backends.items()]
    is_one = isinstance(backends, str | os.PathLike | Mapping) or callable(backends)
    return [backends] if is_one else list(backends)  # type: ignore[arg-type]


def _shipped(backends: Backends, folder: Path, names: dict[int, str]) -> list[Any]:
    """With a script for each function. `names` gets the functions' names, by their id."""
    listed = [{"use": each} if callable(each) else each for each in _listed(backends)]
    if not listed:
        raise InputError("backends is empty")
    taken = {each.get("name") if isinstance(each, Mapping) else str(each) for each in listed}
    for place, backend in enumerate(listed):
        if not isinstance(backend, Mapping) or not callable(function := backend.get("use")):
            continue
        name = backend.get("name")
        if name is None:
            stem = functions.name_of(function)
            spellings = (stem, *(f"{stem}-{number}" for number in range(2, len(listed) + 2)))
            name = next(spelling for spelling in spellings if spelling not in taken)
        taken.add(names.setdefault(id(function), name))
        listed[place] = {**backend, "name": name, "use": functions.ship(function, folder)}
    return listed


def _refuse_data(key: str, value: Any) -> None:
    """A few numbers in a tensor or an array serve as a list, such as a shape or lengths."""
    shape = tuple(getattr(value, "shape", ()))
    is_list = len(shape) <= (2 if key in ("lengths", "shape", "mask_shape") else 1)
    is_operand = key in ("mask", "alibi", "sinks", "inputs")
    if shape and (is_operand or not is_list or math.prod(shape) > _MOST_LISTED):
        raise InputError(
            f"{key} is given as data of the shape {list(shape)}, and a case takes only settings. "
            "Save q, k, v or a mask in a safetensors file and name it as `inputs`, or give `mask` "
            "a mask_mod"
        )


def _with_scripts(value: Any, folder: Path, key: str = "") -> Any:
    """Keywords or a config, with a script in place of each mask_mod."""
    _refuse_data(key, value)
    if isinstance(value, Mapping):
        return {name: _with_scripts(each, folder, name) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_scripts(each, folder, key) for each in value]
    return functions.ship(value, folder) if key == "mask" and callable(value) else value


def _trusting_a_dict(keywords: dict[str, Any]) -> dict[str, Any]:
    """A config that is a dict is the caller's own code. That of a model which it names is not."""
    if keywords.get("allow_code"):
        return keywords
    return keywords | {"allow_code": True, "no_remote_code": True}


def _config_arguments(config: Config | None) -> tuple[list[str], str]:
    """The program's arguments, and its stdin."""
    if isinstance(config, Mapping):
        return ["-"], _json(dict(config))
    if config is not None and not isinstance(config, str | os.PathLike):
        raise TypeError("a config is a name, a path or a dict; give functions as backends=[...]")
    name = "" if config is None else os.fspath(config)
    return [f"./{name}" if name.startswith("-") else name] * (config is not None), ""


def execute(
    command: str,
    config: Config | None,
    *,
    backends: Backends | None = None,
    baseline: str | Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    quiet: bool = False,
    **keywords: Any,
) -> Run:
    folder, names = Path(out or "reports", "functions"), dict[int, str]()
    if isinstance(config, Mapping):
        keywords = _trusting_a_dict(keywords)
        if "backends" in config:
            config = {**config, "backends": _shipped(config["backends"], folder, names)}
    arguments, stdin = _config_arguments(_with_scripts(config, folder))
    keywords = _with_scripts(keywords, folder)
    for backend in () if backends is None else _shipped(backends, folder, names):
        arguments.append(f"--backend={_text(backend)}")
    for key, value in (options or {}).items():
        arguments.append(f"--option={key}={_text(value)}")
    if callable(baseline):
        if id(baseline) not in names:
            raise InputError("the baseline is a function that is not among the backends")
        baseline = names[id(baseline)]
    if baseline is not None:
        arguments.append(f"--baseline={baseline}")
    if out is not None:
        arguments.append(f"--out={os.fspath(out)}")
    return Run(program.ask([command, "--json", *arguments, *_flags(keywords)], stdin, quiet))


def run(config: Config | None = None, *, backends: Backends | None = None, **keywords: Any) -> Run:
    """Verifies and times, as `sdpa-bench run` does.

    `config` is a shipped config's name, a path or a dict. Every axis is a keyword, with `pass_` for
    `pass`, and so are the keys of `measure` and the command's flags. A function among the backends
    runs in a worker process like any other, and `mask` may be a FlexAttention mask_mod. A wrong
    result raises nothing: see `Run.passed`.
    """
    return execute("run", config, backends=backends, **keywords)


def check(*backends: Backends, **keywords: Any) -> Run:
    """Verifies backends on the hard cases, as `sdpa-bench check` does. Keywords are `run`'s."""
    if backends:
        keywords["backends"] = [each for some in backends for each in _listed(some)]
    return execute("check", None, **keywords)


def flops(
    config: Config | None = None, *, backends: Backends | None = None, **axes: Any
) -> list[dict[str, Any]]:
    """As `sdpa-bench flops --json`. All `backends` have the same counts, so none is loaded."""
    if isinstance(config, Mapping):
        config = {key: value for key, value in config.items() if key != "backends"}
        axes = _trusting_a_dict(axes)
    with tempfile.TemporaryDirectory(prefix="sdpa-bench-") as folder:
        arguments, stdin = _config_arguments(_with_scripts(config, Path(folder)))
        flags = _flags(_with_scripts(axes, Path(folder)))
        return program.ask(["flops", "--json", *arguments, *flags], stdin)


def load(folder: PathLike) -> Run:
    """A stored run, from its folder or its results.json."""
    return Run(program.ask(["verdict", "--json", os.path.abspath(folder)], quiet=True))
