"""How often the gate is right: false alarms on the same code, and real slowdowns caught.

It takes too long for tools/test. Run it with that script's Python, after tools/build.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "e2e"))
import made_up
from conftest import BUILD, execute

CASES = {
    "cpu": ["--shape", "1,4,256,64", "--dtype", "fp32,bf16"],
    "cuda": ["--shape", "1,32,8192,128", "--dtype", "fp16,bf16"],
}
THREADS = [("--threads", "1"), ()]
OUTCOMES = ("passed", "inconclusive", "failed")
USUAL = ["paired:0", "paired:10", "separate:0:100", "separate:25:40", "history"]
# Sweeps through memory in bursts.
NEIGHBOUR = """
import random, time
data = bytearray(64 << 20)
while True:
    until = time.monotonic() + random.uniform(0.05, 1)
    while time.monotonic() < until:
        bytes(data)
    time.sleep(random.uniform(0, 0.5))
"""


@contextlib.contextmanager
def neighbour(is_there):
    if not is_there:
        yield
        return
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.terminate()


class Trials:
    def __init__(self, options, folder):
        self.options, self.folder, self.runs = options, folder, 0
        self.kind = options.device.split(":")[0]

    def plugin(self, percent):
        path = self.folder / f"slowed-{percent}.so"
        if not path.exists():
            script = Path(__file__).with_name("slow_down")
            subprocess.run([script, BUILD, f"{self.kind}/flash", str(percent), path], check=True)
        return path

    def measure(self, *arguments):
        self.runs += 1
        flags = [*CASES[self.kind], "--device", self.options.device, *arguments]
        outcome = execute(*flags, folder=self.folder / f"run-{self.runs}")
        assert not outcome.faults(), outcome.faults()
        return outcome.folder

    def gate(self, *runs):
        outcome = execute("compare", *runs, "--json", "--threshold", self.options.threshold)
        return json.loads(outcome.stdout)

    def paired(self, percent, trial):
        backends = f"flash={self.plugin(percent)},flash@base={self.plugin(0)}"
        flags = ["--backend", backends, "--threshold", self.options.threshold, *THREADS[trial % 2]]
        return self.gate(self.measure(*flags))

    def separate(self, percent, trial):
        """The neighbour is there in the later run, in the earlier, or in both."""
        runs = []
        for slowdown, is_busy in ((0, trial % 3 != 0), (percent, trial % 3 != 1)):
            with neighbour(is_busy):
                flags = ["--backend", f"flash={self.plugin(slowdown)}", *THREADS[trial % 2]]
                runs.append(self.measure(*flags))
        return self.gate(*runs)

    def repeat(self, method, percent, count):
        gates = [method(percent, trial) for trial in range(count)]
        outcomes = Counter(gate["outcome"] for gate in gates)
        seen = statistics.median(c["detectable"] - 1 for gate in gates for c in gate["changes"])
        counts = ", ".join(f"{outcomes[word]} {word}" for word in OUTCOMES)
        print(f"{method.__name__}, {percent}% slower: {counts}; could see {seen:.1%}", flush=True)
        if method == self.paired:
            return outcomes["failed"] == count if percent else outcomes["passed"] >= 0.9 * count
        return outcomes["passed"] == 0 if percent else outcomes["failed"] <= 0.01 * count

    def changes(self, seed, level):
        paths = made_up.save(self.folder, *made_up.nights(seed, 100, [level] + [lambda _: 1] * 9))
        return json.loads(execute("history", *paths, "--json").stdout)["changes"]

    def history(self):
        count = self.options.count
        alarms = sum(bool(self.changes(seed, lambda _: 1)) for seed in range(count))
        found = 0
        for seed in range(count):
            place = 10 + 37 * seed % 80
            changes = self.changes(count + seed, lambda night, at=place: 1.03 if night >= at else 1)
            found += [abs(change["first_after"] - place) <= 1 for change in changes] == [True]
        print(f"history, 10 series of 100 nights: {alarms} of {count} flat ones show a change;")
        print(f"  a step of 3% is found alone and within a night in {found} of {count}")
        return alarms <= 0.01 * count and found >= 0.95 * count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help="paired|separate:PERCENT[:COUNT], or history")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threshold", default="5")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    options = parser.parse_args()
    met = []
    with tempfile.TemporaryDirectory() as temporary:
        trials = Trials(options, (options.keep or Path(temporary)).absolute())
        trials.folder.mkdir(exist_ok=True)
        for trial in options.trials or USUAL:
            if trial == "history":
                met.append(trials.history())
                continue
            name, percent, count, *_ = *trial.split(":"), options.count
            method = {"paired": trials.paired, "separate": trials.separate}[name]
            met.append(trials.repeat(method, float(percent), int(count)))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
