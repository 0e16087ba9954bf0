"""Measures inside a PyTorch program, for model.py: its arguments are a step and a folder."""

import json
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

import sdpa_bench as sb

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, NEW_TOKENS, PAIRS = 1024, 32, 9
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def timed(generate: Callable[[], Any], block: AbstractContextManager[object]) -> dict[str, Any]:
    """Its tokens, and the microseconds of the whole and of its calls of attention."""
    attend, times = functional.scaled_dot_product_attention, Counter[str]()

    def attend_timed(query: Any, *rest: Any, **keywords: Any) -> Any:
        began = perf_counter()
        out = attend(query, *rest, **keywords)
        took = perf_counter() - began
        times["prefill" if query.size(2) > 1 else "decode"] += 1e6 * took  # type: ignore[assignment]
        return out

    with block, patch.object(functional, "scaled_dot_product_attention", attend_timed):
        began = perf_counter()
        tokens = generate()[0, PROMPT_TOKENS:].tolist()
        return {"generate": 1e6 * (perf_counter() - began), "tokens": tokens, **times}


def generation(dtype: str, folder: Path) -> dict[str, Any]:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=DTYPES[dtype]).eval()
    text = " ".join(
        f"Day {day} had {day * 37 % 101} visitors." for day in range(PROMPT_TOKENS // 4)
    )
    prompt = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids

    def generate() -> Any:
        lengths = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS}
        return model.generate(prompt[:, :PROMPT_TOKENS], do_sample=False, **lengths)

    began = perf_counter()
    with sb.capture(folder / f"{dtype}.yaml"):
        generate()
    run = sb.run(folder / f"{dtype}.yaml", out=folder / dtype, force=True)
    seconds = perf_counter() - began
    print(run, file=sys.stderr)

    pairs = []
    for pair in range(PAIRS):
        blocks: dict[str, Any] = {"today": nullcontext(), "best": sb.use(run)}
        sides = sorted(blocks, reverse=pair % 2 == 0)
        pairs.append({side: timed(generate, blocks[side]) for side in sides})
    gains = run.verdict["recommendation"]["gains"]
    predicted = {gain["name"]: gain["times"][0] for gain in gains}
    return {"seconds": seconds, "predicted": predicted, "pairs": pairs}


def overhead(folder: Path) -> dict[str, Any]:
    """A step of that model's decoding on lengths that are each new, and the kernel by itself."""
    middle, calls = 1040, {}
    shape: dict[str, Any] = {
        "heads": 9,
        "kv_heads": 3,
        "head_dim": 64,
        "seq_q": 1,
        "seq_kv": middle,
    }
    run = sb.run(backends="flash", dtype=list(DTYPES), out=folder / "overhead", force=True, **shape)
    for result in run.results:
        dtype = DTYPES[result["case"]["dtype"]]
        query = torch.randn(1, 9, 1, 64, dtype=dtype)
        cache = torch.randn(2, 1, 3, 2 * middle, 64, dtype=dtype)
        for _ in range(1000):
            sb.attention(query, *cache[:, :, :, : middle + 200], enable_gqa=True)
        times = []
        for length in range(middle - 100, middle + 101):
            key, value = cache[:, :, :, :length]
            began = perf_counter()
            sb.attention(query, key, value, enable_gqa=True)
            times.append(1e6 * (perf_counter() - began))
        calls[result["case"]["dtype"]] = {
            "kernel": result["time_us"]["median"],
            "call": median(times),
        }
    return calls


if __name__ == "__main__":
    step, out = sys.argv[1], Path(sys.argv[2])
    found = overhead(out) if step == "overhead" else generation(step, out)
    (out / f"{step}.json").write_text(json.dumps(found))
