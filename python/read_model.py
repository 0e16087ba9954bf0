"""Answers the program's questions about a model, with one JSON object on stdout.

Usage: read_model.py fetch ORG/NAME [REVISION]
       read_model.py trace [FOLDER | ORG/NAME [REVISION]] <config.json

`trace` runs a model's own code only if it is told where that code is.
"""

import json
import os
import signal
import sys
from typing import Any

from sdpa_bench.models.refusal import Inexpressible, Refusal

_MOST_SECONDS = 600


def answer(command: str, place: str | None = None, revision: str | None = None) -> dict[str, Any]:
    try:
        if command == "fetch" and place:
            from sdpa_bench.models.hub import fetch

            return {"file": fetch(place, revision)}
        config = json.loads(sys.stdin.buffer.read())
        from sdpa_bench.models.building import Code
        from sdpa_bench.models.tracer import trace

        typed = config if config.get("model_type") else config["text_config"]
        return trace(typed, Code(place, revision) if place else None)
    except Refusal as refusal:
        return {"refused": str(refusal), "ran": isinstance(refusal, Inexpressible)}
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        return {
            "refused": f"{sys.executable} lacks {package}; reading such a model needs torch and "
            "the extra sdpa-bench[models] there, or another Python under --python"
        }
    except Exception as error:
        return {
            "refused": f"the tracer does not handle this model ({type(error).__name__}: {error})"
        }


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4:
        sys.exit(__doc__)
    signal.alarm(_MOST_SECONDS)
    with os.fdopen(os.dup(1), "w") as out:
        os.dup2(2, 1)  # what a model's code prints is no part of the answer
        json.dump(answer(*sys.argv[1:]), out)
