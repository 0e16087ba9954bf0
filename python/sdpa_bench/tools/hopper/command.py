"""The commands of tools/hopper."""

import argparse
import time
from pathlib import Path

from ..checkout import Checkout
from ..figures.bench import Bench
from ..process import Refusal
from . import figures, tune


def parse(build: Path, words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="tools/hopper", epilog="SDPA_BUILD names a finished build to use as it is."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    tuning = commands.add_parser("tune", help="verify and time every variant and schedule")
    tuning.add_argument("--config", default="hopper-tuning", help="the cases")
    tuning.add_argument("--plugin", type=Path, default=build / "lib/sdpa-bench/tuning/flash.so")
    checking = commands.add_parser("figures", help="check the kernels, and measure their targets")
    for command in (tuning, checking):
        command.allow_abbrev = False
        command.epilog = "Other flags go to sdpa-bench."
        command.add_argument("--device", default="cuda")
        command.add_argument("--out", type=Path, help="default: reports/hopper-COMMAND/<time>")
    targets = commands.add_parser("targets", help="hold a run of hopper.yaml to the targets")
    targets.add_argument("results", type=Path, help="a results.json, or its folder")
    return parser.parse_known_args(words)


def main(checkout: Checkout, words: list[str]) -> int:
    arguments, flags = parse(checkout.build, words)
    if arguments.command == "targets":
        if flags:
            raise Refusal(f"targets takes no {flags[0]}")
        table, met = figures.targets(checkout.program, arguments.results)
        print(table)
        return 0 if met else 1
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    out = arguments.out or Path(f"reports/hopper-{arguments.command}/{now}")
    bench = Bench(checkout.program, out, ["--device", arguments.device, *flags])
    if arguments.command == "tune":
        text, passed = tune.tune(bench, arguments.config, arguments.plugin)
    else:
        text, passed = figures.figures(bench)
    (out / "summary.md").write_text(text + "\n")
    print(text)
    return 0 if passed else 1
