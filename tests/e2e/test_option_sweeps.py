"""A list of an option's values makes a backend of each, which all of a run then knows."""

import json
import shlex

from conftest import BUILD, TEST_PLUGINS, execute

GREETER = f"{TEST_PLUGINS}/format_1_source.so"
BAD = f"{TEST_PLUGINS}/misbehaving.so"
CASE = ("--shape", "1,1,13,8", "--dtype", "fp32")


def test_each_value_is_ranked_logged_and_resumed(bench):
    flags = ("--quick", *CASE, "--backend", f"mine={GREETER}", "--baseline", "mine")
    outcome = bench(*flags, "--option", "mine.greeting=16,32,64")
    assert outcome.status == 0, outcome.stderr
    greetings = {b["name"]: b["notes"]["greeting"] for b in outcome.run["backends"]}
    assert greetings == {f"mine-greeting-{value}": value for value in ("16", "32", "64")}
    assert [r["backend"] for r in outcome.results if r["time_us"]] == list(greetings)
    assert outcome.run["baseline"] == "mine-greeting-16"
    again = (*flags, "--device", "cpu", "--resume", "--option")
    assert execute(*again, "mine.greeting=16,32,64", folder=outcome.folder).status == 0
    changed = execute(*again, "mine.greeting=16,32", folder=outcome.folder)
    assert changed.status == 2 and "cannot resume" in changed.stderr


def test_expect_names_one_value_or_all(bench):
    def status(name):
        backend = {"name": "bad", "use": BAD, "options": {"fault": ["nudge", "segfault"]}}
        config = {"backends": [backend], "expect": [{"backend": name}], "sweeps": [{}]}
        outcome = bench("support", *CASE, "--allow-code", config=json.dumps(config))
        return outcome.status, [result["expected"] for result in outcome.results]

    assert status("bad") == (0, [True, True])
    assert status("bad-fault-nudge") == (1, [True, False])


def test_against_pairs_each_value(bench):
    flags = ("--quick", *CASE, "--backend", "onednn", "--set", "sessions=2", "--against", BUILD)
    outcome = bench(*flags, "--option", "onednn.accuracy=bf16,fp16")
    assert [(b["name"], b["options"]["accuracy"]) for b in outcome.run["backends"]] == [
        (f"onednn-accuracy-{value}{twin}", value)
        for value in ("bf16", "fp16")
        for twin in ("@base", "")
    ]


def test_the_repeat_command_keeps_a_comma_in_its_value(bench, tmp_path):
    options = ("--option", "bad.fault=nudge", "--option", 'bad.starts=["a,b"]')
    outcome = bench("support", *CASE, "--backend", f"bad={BAD}", *options)
    command = (outcome.folder / "report.md").read_text().split("```sh\n")[1].split("\n")[0]
    again = execute(*shlex.split(command)[1:], folder=tmp_path / "again")
    assert [b["options"] for b in again.run["backends"]] == [{"fault": "nudge", "starts": "a,b"}]
