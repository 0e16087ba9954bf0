"""Stands in for sdpa-bench on a GPU host: it runs the real program on tiny cases on the CPU.

FAKE_PLAN is JSON. It gives the real program and the GPU's capability, and names the runs, by their
folders, that `hang` after finishing their cases, are `wrong`, or whose backend is `absent`.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

plan = json.loads(os.environ["FAKE_PLAN"])
arguments = sys.argv[1:]
if arguments[0] == "backends":
    print("cuda:0: A made-up GPU" if plan["capability"] else "cuda:0: unavailable: no driver")
    sys.exit(0 if plan["capability"] else 1)
if not plan["capability"]:
    sys.exit("sdpa-bench: no driver")

folder = Path(arguments[arguments.index("--out") + 1])
fate = plan.get(folder.name)
backends = ["efficient"] if fate == "absent" else ["math", "flash"]
command = [plan["program"], "--shape", "1,1,16,8", "--dtype", "fp32,bf16", "--device", "cpu"]
command += ["--backend", ",".join(backends), "--threads", "1", "--out", folder]
command += ["--set", "min_rounds=3", "--set", "max_rounds=3"]
if folder.name != "grid":
    command.insert(1, "support")
status = subprocess.run(command).returncode

head, *cases = map(json.loads, (folder / "journal.jsonl").read_text().splitlines())
head["environment"]["capability"] = plan["capability"]
for result in (result for case in cases for result in case["results"]):
    if result["backend"] == "math" and folder.name == "grid" and fate != "no-cudnn":
        result["backend"] = "cudnn"
if fate == "wrong":
    cases[0]["results"][1].update(status="wrong", reason="planted \x1b[31m")
    status = 1
(folder / "journal.jsonl").write_text("".join(json.dumps(line) + "\n" for line in [head, *cases]))
if fate == "hang":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    (folder / "hanging").touch()
    time.sleep(1000)
sys.exit(status)
