"""`compare`, on made-up runs whose truth is known."""

import json
import math
import random
import xml.etree.ElementTree as ElementTree

import made_up
import pytest
from conftest import execute
from made_up import HOSTILE, result, said, timing


def compare(folder, *runs, flags=()):
    paths = made_up.save(folder, *runs)
    return execute("compare", *paths, *flags, folder=folder / "out")


def gate_of(outcome):
    return json.loads((outcome.folder / "compare.json").read_text())


def verdicts(outcome):
    return {change["backend"]: change["verdict"] for change in gate_of(outcome)["changes"]}


def run_of(**times):
    return made_up.run([result(backend, us) for backend, us in times.items()])


def test_each_verdict(tmp_path):
    scattered = [60, 80, 100, 120, 140, 160, 180]
    before = run_of(same=100, slow=100, fast=100, noisy=100, small=100, gone=100, lost=100)
    before["results"] += [result("mended", status="wrong"), result("never", status="unsupported")]
    after = run_of(same=100, slow=125, fast=80, noisy=scattered, small=104, mended=100, new=100)
    after["results"] += [
        result("lost", status="unsupported"),
        result("never", status="unsupported"),
    ]
    outcome = compare(tmp_path, before, after)
    assert outcome.status == 1
    assert verdicts(outcome) == {
        "lost": "broken",
        "gone": "missing",
        "slow": "slower",
        "noisy": "inconclusive",
        "fast": "faster",
        "mended": "fixed",
        "new": "added",
        "small": "unchanged",
        "same": "unchanged",
        "never": "untimed",
    }
    slow = gate_of(outcome)["changes"][2]
    assert slow["ratio"] == pytest.approx(1.25)
    assert 1 < slow["interval"][0] < 1.25 < slow["interval"][1]
    assert "FAILED: 1 broken, 1 missing, 1 slower" in said(outcome)
    assert max(map(len, outcome.stdout.split("To repeat")[0].splitlines())) <= 100


@pytest.mark.parametrize("status", ["wrong", "unsupported", "skipped", "crashed", "timeout"])
def test_ok_turning_into_anything_else_fails(tmp_path, status):
    after = made_up.run([result("a", 100), result("b", status=status, reason="why")])
    outcome = compare(tmp_path, run_of(a=100, b=100), after)
    assert outcome.status == 1
    assert f"was ok, now {status}: why" in said(outcome)


@pytest.mark.parametrize(("threshold", "status"), [("19", 1), ("21", 0), ("21%", 0), ("0", 1)])
def test_threshold(tmp_path, threshold, status):
    flags = ["--threshold", threshold]
    assert compare(tmp_path, run_of(a=100), run_of(a=120), flags=flags).status == status


def test_the_stated_sensitivity_is_real(tmp_path):
    same = compare(tmp_path, run_of(a=100), run_of(a=100))
    detectable = gate_of(same)["changes"][0]["detectable"]
    assert f"could be seen, 19 times in 20, is {100 * (detectable - 1):.1f}%" in said(same)
    assert compare(tmp_path, run_of(a=100), run_of(a=100 * detectable)).status == 1


def test_a_slower_machine_is_not_a_slower_kernel(tmp_path):
    def run(us, calibration):
        return made_up.run([result("a", 1, time_us=timing(us, calibration=[calibration] * 7))])

    machine = compare(tmp_path, run(100, 10), run(130, 13))
    assert (machine.status, verdicts(machine)) == (3, {"a": "inconclusive"})
    assert "the machine was slower" in said(machine)
    assert compare(tmp_path, run(100, 10), run(130, 10)).status == 1
    assert compare(tmp_path, run(100, 10), run(200, 13)).status == 1


def run_on_a_moody_machine(us, machine, power):
    """The machine's speed varies 1.6 times in the run, and the kernel feels it to `power`."""
    calibration = [
        machine * mood for mood in (1.0, 1.6, 1.1, 1.5, 1.2, 1.4) for _ in made_up.WOBBLE
    ]
    rounds = [us * c**power * w for c, w in zip(calibration, made_up.WOBBLE * 6, strict=True)]
    return made_up.run([result("a", 1, time_us=timing(rounds, calibration=calibration))])


@pytest.mark.parametrize("power", [0.5, 1, 1.4])
@pytest.mark.parametrize("machine", [0.7, 1, 1.4])
@pytest.mark.parametrize(("slowdown", "verdict"), [(1, "unchanged"), (1.15, "slower")])
def test_a_change_is_net_of_what_the_rounds_feel(tmp_path, power, machine, slowdown, verdict):
    before = run_on_a_moody_machine(100, 1, power)
    after = run_on_a_moody_machine(100 * slowdown, machine, power)
    (change,) = gate_of(compare(tmp_path, before, after))["changes"]
    assert change["verdict"] == verdict
    assert change["ratio"] == pytest.approx(slowdown, rel=0.005)
    assert change["machine"] == pytest.approx(machine)


def test_a_kernel_that_feels_nothing_is_not_slower_on_a_faster_machine(tmp_path):
    runs = [run_on_a_moody_machine(100, machine, power=0) for machine in (1, 0.7)]
    (change,) = gate_of(compare(tmp_path, *runs))["changes"]
    assert not change["fails"]
    assert change["ratio"] == pytest.approx(1)


def test_noise_between_processes_counts(tmp_path):
    rounds = [us * factor for us in (85, 105, 115, 140) for factor in made_up.WOBBLE] * 8

    def run(sessions):
        return made_up.run([result("a", 1, time_us=timing(rounds, sessions=sessions))])

    by_level = [session for session in range(4) for _ in made_up.WOBBLE] * 8
    mixed = [index % 4 for index in range(len(rounds))]
    widths = []
    for sessions in (by_level, mixed):
        low, high = gate_of(compare(tmp_path, run(sessions), run(sessions)))["changes"][0][
            "interval"
        ]
        widths.append(math.log(high / low))
    assert widths[0] > 2 * widths[1]


def noisy_run(generator, slowed):
    """300 results, with noise between runs, processes and rounds."""
    results = []
    for index in range(300):
        level = 100 * generator.gauss(1, 0.005) * (1.25 if index == slowed else 1)
        levels = [level * generator.gauss(1, 0.015) for _ in range(4)]
        rounds = [us * (1 + generator.expovariate(100)) for us in levels for _ in range(3)]
        time = timing(rounds, sessions=[place // 3 for place in range(12)])
        results.append(result("a", 1, case={"seq_q": 1 + index}, time_us=time))
    return made_up.run(results)


def test_many_results_raise_no_false_alarm_and_hide_no_true_one(tmp_path):
    generator = random.Random(1)
    for slowed in range(5):
        outcome = compare(tmp_path, noisy_run(generator, None), noisy_run(generator, slowed))
        failed = [change["id"] for change in gate_of(outcome)["changes"] if change["fails"]]
        assert failed == [result("a", case={"seq_q": 1 + slowed})["id"]]


@pytest.mark.parametrize("measure", [{"cache": "warm"}, {"load": "sustained"}, {"timer": "events"}])
def test_unlike_conditions_are_refused_unless_allowed(tmp_path, measure):
    other = made_up.run([result("a", 100)], measure=measure)
    refused = compare(tmp_path, run_of(a=100), other)
    assert refused.status == 2
    assert next(iter(measure)) in refused.stderr
    allowed = compare(tmp_path, run_of(a=100), other, flags=["--allow-unlike"])
    assert allowed.status == 0
    assert "unlike conditions" in said(allowed)


def test_a_timer_that_fell_back_is_unlike(tmp_path):
    other = made_up.run([result("a", 1, time_us=timing(100, timer="events"))])
    assert "cupti, then events" in compare(tmp_path, run_of(a=100), other).stderr


def test_changes_in_the_environment_are_named(tmp_path):
    after = run_of(a=100)
    after["environment"]["driver"] = "580.1"
    after["backends"][0]["notes"] = {"torch": "2.13"}
    changed = gate_of(compare(tmp_path, run_of(a=100), after))["environment"]
    assert {entry["what"]: entry["after"] for entry in changed} == {
        "a torch": "2.13",
        "driver": "580.1",
    }


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"results": []}, "no result could be compared"),
        ({"complete": False}, "interrupted"),
        ({"missing_shards": [{"index": 1, "count": 2}]}, "shard 1/2 is missing"),
    ],
)
def test_a_partial_run_never_passes(tmp_path, fields, cause):
    run = {**run_of(a=100), **fields}
    outcome = compare(tmp_path, run, run)
    assert outcome.status == 1
    assert cause in said(outcome)


@pytest.mark.parametrize(
    ("runs", "flags", "cause"),
    [
        ([run_of(a=1)], [], "give a second run"),
        ([run_of(a=1), run_of(a=-1)], [], "not a positive number"),
        ([run_of(a=1), made_up.run([result("a", 1)] * 2)], [], "is there twice"),
        ([run_of(a=1), {"results": []}], [], "run1.json is not a results file"),
        *[([run_of(a=1)] * 2, [f"--threshold={t}"], "--threshold") for t in ("-1", "nan", "x")],
    ],
)
def test_bad_input_is_named(tmp_path, runs, flags, cause):
    outcome = compare(tmp_path, *runs, flags=flags)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert cause in outcome.stderr


def paired(first, *rechecks):
    """`flash` takes these multiples of the base's time, on a machine that drifts twofold."""

    def drifting(ratio):
        return timing([ratio * us for us in range(100, 200, 8)][:12], sessions=[0, 1, 2, 3] * 3)

    def entry(backend, ratios):
        return result(
            backend, 1, time_us=drifting(ratios[0]), rechecks=[*map(drifting, ratios[1:])]
        )

    ratios = [first, *rechecks]
    return made_up.run(
        [entry("flash", ratios), entry("flash@base", [1] * len(ratios))], threshold=0.01
    )


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [((1,), "unchanged"), ((1.02, 1.02), "slower"), ((1.02,), "inconclusive"), ((0.9,), "faster")],
)
def test_pairing_cancels_drift_and_needs_a_recheck(tmp_path, ratios, verdict):
    outcome = compare(tmp_path, paired(*ratios))
    assert verdicts(outcome) == {"flash": verdict}
    assert outcome.status == {"slower": 1, "inconclusive": 3}.get(verdict, 0)
    assert made_up.report(tmp_path, paired(*ratios)).status == outcome.status


def test_rounds_pair_up_within_their_session(tmp_path):
    drift = [[100 * (1 + session) + 20 * i for i in range(5)] for session in range(4)]
    results = []
    for backend, count in (("flash", 3), ("flash@base", 5)):
        rounds = [us for session in drift for us in session[:count]]
        time = timing(rounds, sessions=[i // count for i in range(len(rounds))])
        results.append(result(backend, 1, time_us=time))
    (change,) = gate_of(compare(tmp_path, made_up.run(results, threshold=0.05)))["changes"]
    assert (change["verdict"], change["ratio"]) == ("unchanged", 1)


def test_a_fault_fails_a_paired_run_only_in_the_new_build(tmp_path):
    for faulty, status in ((["flash@base"], 0), (["flash"], 1), (["flash", "flash@base"], 1)):
        run = paired(1)
        for name in ("flash", "flash@base"):
            outcome = {"status": "wrong"} if name in faulty else {"us": 5}
            run["results"].append(result(name, case={"heads": 1}, **outcome))
        assert compare(tmp_path, run).status == status
        assert made_up.report(tmp_path, run, flags=["--force"]).status == status


def test_the_baseline_is_held_to_its_twin_too(tmp_path):
    outcome = compare(tmp_path, {**paired(2, 2), "baseline": "flash"})
    assert (outcome.status, verdicts(outcome)) == (1, {"flash": "slower"})


def test_another_processor_of_the_same_name_is_unlike(tmp_path):
    runs = [run_of(flash=100), run_of(flash=100)]
    for run, model in zip(runs, ("family 25", "family 26"), strict=True):
        run["environment"].update(device_id="cpu", processor=model)
    outcome = compare(tmp_path, *runs)
    assert outcome.status == 2 and "family 26" in outcome.stderr


def test_an_untimed_base_compares_nothing(tmp_path):
    outcome = compare(tmp_path, run_of(flash=None), run_of(flash=100))
    assert outcome.status == 1 and "no result could be compared" in said(outcome)


def test_paired_runs_side_by_side_are_no_gate(tmp_path):
    run = paired(1)
    run["results"].append(result("flash@base", case={"heads": 1}, status="wrong"))
    assert made_up.report(tmp_path, run, run).status == 0


def test_every_format_keeps_text_as_text(tmp_path):
    after = made_up.hostile_run()
    after["results"][0].update(status="crashed", reason=HOSTILE + "\uffff", time_us=None)
    outcome = compare(tmp_path, made_up.hostile_run(), after)
    assert "\x1b" not in outcome.stdout
    markdown = (outcome.folder / "compare.md").read_text()
    assert "<img" not in "".join(markdown.split("```")[::2])
    suite = ElementTree.parse(outcome.folder / "compare.xml").getroot()[0]
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("6", "3", "2")
    assert "<img src=x" in suite.find("testcase/failure").get("message")
    for name, file in (("markdown", "md"), ("json", "json"), ("junit", "xml")):
        printed = compare(tmp_path, made_up.hostile_run(), after, flags=["--format", name]).stdout
        assert printed == (outcome.folder / f"compare.{file}").read_text()


def test_markdown_fits_a_comment(tmp_path):
    outcome = compare(tmp_path, made_up.large_run(3000), made_up.large_run(1500))
    markdown = (outcome.folder / "compare.md").read_text()
    assert len(markdown) < 65_536
    assert "1500 missing" in markdown and "Cut to fit" in markdown


@pytest.mark.parametrize("was", [None, "unsupported", "wrong"])
def test_a_fault_fails(tmp_path, was):
    before = made_up.run([result("a", 100), *([result("b", status=was)] if was else [])])
    after = made_up.run([result("a", 100), result("b", status="wrong")])
    outcome = compare(tmp_path, before, after)
    assert (outcome.status, "1 newly wrong" in said(outcome)) == (1, was != "wrong")


@pytest.mark.parametrize("part", [{"complete": False}, {"shard": {"index": 0, "count": 2}}])
def test_a_partial_base_guards_nothing_beyond_itself(tmp_path, part):
    outcome = compare(tmp_path, run_of(a=100) | part, run_of(a=100, b=100))
    assert outcome.status == 1 and "lacks 1 of the results" in said(outcome)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ([100] * 4, [300, 300, 300, 450], 1),
        ([100] * 4, [200, 200, 200, 260], 1),
        ([100, 100], [1000, 1300], 1),
        ([100, 160], [170, 220], 3),
    ],
)
def test_one_odd_session_hides_no_large_slowdown(tmp_path, old, new, status):
    def run(levels):
        rounds = [us * factor for us in levels for factor in made_up.WOBBLE]
        time = timing(rounds, sessions=[i // len(made_up.WOBBLE) for i in range(len(rounds))])
        return made_up.run([result("a", 1, case={"seq_q": n}, time_us=time) for n in range(1, 21)])

    assert compare(tmp_path, run(old), run(new)).status == status


def test_a_backend_without_a_partner_is_named(tmp_path):
    run = paired(1)
    outcome = compare(tmp_path, made_up.run([*run["results"], result("mine", 9)], threshold=0.01))
    assert "Not gated, for lack of a partner: mine" in said(outcome)


@pytest.mark.parametrize("words", [["compare", "run0.json", ""], ["smoke", "--against", ""]])
def test_an_empty_argument_switches_no_gate_off(tmp_path, words):
    made_up.save(tmp_path, paired(1))
    outcome = execute(*words, cwd=tmp_path)
    assert outcome.status == 2 and "the argument is empty" in outcome.stderr
