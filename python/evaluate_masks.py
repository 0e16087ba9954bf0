"""Evaluates FlexAttention mask_mods for the program, which bench/config/mask_mods.cpp asks for.

It reads one JSON request from stdin, appends the values to the request's file, and answers with one
JSON object on stdout.
"""

import json
import os
import sys
from typing import Any


def answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        from sdpa_bench import mask_mod, mask_values
    except ModuleNotFoundError as error:
        return {
            "error": f"a mask_mod needs PyTorch, and {sys.executable} lacks {error.name}; "
            "install it, or name another interpreter with --python"
        }
    masks = []
    with open(request["file"], "ab") as file:
        for spec, sizes in request["masks"]:
            try:
                offset = file.tell()
                shape, digest = mask_values.store(
                    mask_mod.load(spec), sizes, file, request["most_elements"]
                )
            except (Exception, SystemExit) as error:
                return {"error": mask_mod.describe_failure(spec, sizes, error)}
            masks.append({"offset": offset, "shape": shape, "digest": digest})
    return {"masks": masks}


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as out:
        os.dup2(2, 1)  # what the user's code prints is no part of the answer
        json.dump(answer(json.loads(sys.stdin.buffer.read())), out)
