"""A gate passes only on evidence, and all of its reports say the same."""

import json
import random
import re
import xml.etree.ElementTree as ElementTree

import made_up
import pytest
from conftest import execute
from made_up import result, said, timing
from test_gate_compare import compare, gate_of, paired, run_of, verdicts

STATUSES = {"passed": 0, "failed": 1, "inconclusive": 3}
SCATTERED = [60, 80, 90, 100, 110, 120, 140]


def outcome_of(done, allowed=False):
    """Asserts that the exit status and every format agree."""
    assert done.status != 2, done.stderr
    gate = gate_of(done)
    word = gate["outcome"]
    assert done.status == (0 if allowed and word == "inconclusive" else STATUSES[word])
    assert gate["passed"] == (word == "passed")
    page = (done.folder / "compare.html").read_text()
    for text in (done.stdout, (done.folder / "compare.md").read_text(), page):
        assert set(re.findall(r"\b(PASSED|FAILED|INCONCLUSIVE):", text)) == {word.upper()}
    suite = ElementTree.parse(done.folder / "compare.xml").getroot()[0]
    for element, total in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
        assert len(suite.findall(f"testcase/{element}")) == int(suite.get(total))
    assert (suite.get("failures") != "0") == (word == "failed")
    assert (suite.get("failures") == suite.get("errors") == "0") == (done.status == 0)
    assert bool(gate["advice"]) == (word == "inconclusive")
    return word


def drawn_result(draw, backend, heads):
    where = {"case": {"heads": heads}}
    if draw.random() < 0.08:
        status = draw.choice(["wrong", "crashed", "timeout", "unsupported", "skipped"])
        return result(backend, status=status, reason="why", expected=draw.random() < 0.3, **where)
    level = draw.choice([100] * 12 + [80, 108, 125, 600])
    noise = draw.choice([0.001] * 8 + [0.05, 0.3])

    def measured():
        rounds = [level * draw.lognormvariate(0, noise) for _ in range(12)]
        return timing(rounds, sessions=[i // 3 for i in range(12)])

    return result(backend, 1, time_us=measured(), rechecks=[measured()], **where)


def drawn_run(draw, backends, **fields):
    results = [drawn_result(draw, name, heads) for heads in (1, 2) for name in backends]
    gaps = [{"complete": False}, {"shard": {"index": 0, "count": 2}}] + [{}] * 12
    return made_up.run(results[draw.random() < 0.05 :], **draw.choice(gaps), **fields)


def test_every_report_agrees_on_any_runs(tmp_path):
    draw = random.Random(15)
    seen = []
    for _ in range(150):
        if draw.random() < 0.5:
            runs = [drawn_run(draw, ["a"]), drawn_run(draw, ["a"])]
        else:
            names, baseline = draw.choice([(["a@base", "a"], ""), (["b", "a"], "b")])
            runs = [drawn_run(draw, names, threshold=0.05, baseline=baseline)]
        flags = ["--allow-inconclusive"] if draw.random() < 0.3 else []
        done = compare(tmp_path, *runs, flags=flags)
        seen.append(outcome_of(done, bool(flags)))
        ratios = [change["ratio"] or 1 for change in gate_of(done)["changes"]]
        reported = made_up.report(tmp_path, runs[-1], flags=[*flags, "--force"])
        if len(runs) == 1 and "shard" not in runs[0]:
            assert outcome_of(reported, bool(flags)) == seen[-1]
        if seen[-1] == "passed":
            assert reported.status == 0
            assert max(ratios) <= 1.05
    assert min(map(seen.count, STATUSES)) > 10


def test_noise_is_inconclusive_and_says_what_would_help(tmp_path):
    runs = run_of(a=SCATTERED), run_of(a=SCATTERED)
    done = compare(tmp_path, *runs)
    assert outcome_of(done) == "inconclusive"
    hidden = gate_of(done)["changes"][0]["could_hide"]
    assert f"could hide a slowdown of up to {100 * (hidden - 1):.0f}%" in said(done)
    assert "--against" in said(done) and "sessions=" in said(done)
    enough = re.search(r"--threshold (\d+)", said(done))[1]
    assert outcome_of(compare(tmp_path, *runs, flags=["--threshold", enough])) == "passed"
    allowed = compare(tmp_path, *runs, flags=["--allow-inconclusive"])
    assert outcome_of(allowed, allowed=True) == "inconclusive"


def test_a_noisy_gain_hides_no_slowdown(tmp_path):
    done = compare(tmp_path, run_of(a=100), run_of(a=[us / 3 for us in SCATTERED]))
    assert outcome_of(done) == "passed"


def on_cpu(us, load=0.0, threads=2, **fields):
    run = made_up.run(
        [result("a", 1, time_us=timing(us, timer="steady", other_load=load), **fields)],
        measure={"timer": "steady", "cache": "warm", "threads": threads},
    )
    run["environment"].update(device_id="cpu", cores="2")
    return run


def test_a_sixfold_slowdown_fails_however_noisy(tmp_path):
    before = on_cpu([819, 721, 5055, 865, 8055, 1048])
    after = on_cpu([3012, 6358, 5159, 5747, 10219, 10249], load=0.3)
    done = compare(tmp_path, before, after)
    (change,) = gate_of(done)["changes"]
    assert (outcome_of(done), change["verdict"]) == ("failed", "slower")
    assert change["interval"][0] > 1 and change["detectable"] < change["ratio"]


@pytest.mark.parametrize(
    ("before", "after", "word"),
    [
        (on_cpu(1000), on_cpu(1000), "passed"),
        (on_cpu(1000), on_cpu(1250), "failed"),
        (on_cpu(1000), on_cpu(2000, load=0.25), "inconclusive"),  # a neighbour, not the code
        (on_cpu(1250, load=0.25), on_cpu(1250), "inconclusive"),  # it may hide a slowdown
        (on_cpu(1000, threads=1), on_cpu(2000, load=0.5, threads=1), "failed"),
        (on_cpu(1000, bytes=9e8), on_cpu(1500, bytes=9e8), "inconclusive"),  # bound by memory
    ],
)
def test_neighbours_are_allowed_for(tmp_path, before, after, word):
    assert outcome_of(compare(tmp_path, before, after)) == word


def test_a_shared_gpu_is_allowed_for(tmp_path):
    shared = made_up.run([result("a", 190, cautions=[{"kind": "shared_device", "detail": ""}])])
    assert outcome_of(compare(tmp_path, run_of(a=100), shared)) == "inconclusive"


@pytest.mark.parametrize(("expected", "word"), [(False, "failed"), (True, "passed")])
def test_a_fault_that_was_there_before_fails(tmp_path, expected, word):
    before = made_up.run([result("a", 100), result("b", status="crashed")])
    after = made_up.run([result("a", 100), result("b", status="wrong", expected=expected)])
    assert outcome_of(compare(tmp_path, before, after)) == word


def test_a_false_time_is_no_gain(tmp_path):
    done = compare(tmp_path, run_of(a=100), run_of(a=0.01))
    assert (outcome_of(done), verdicts(done)) == ("failed", {"a": "broken"})


def test_a_fault_without_a_partner_fails_a_paired_run(tmp_path):
    results = [*paired(1)["results"], result("mine", status="crashed", reason="SIGSEGV")]
    done = compare(tmp_path, made_up.run(results, threshold=0.05))
    assert (outcome_of(done), verdicts(done)["mine"]) == ("failed", "faulty")
    assert gate_of(done)["ungated"] == ["mine"]


def test_a_run_that_fails_its_paired_gate_fails_against_another_run(tmp_path):
    done = compare(tmp_path, paired(1.8, 1.8), paired(1.8, 1.8))
    assert outcome_of(done) == "failed" and "its own paired gate" in said(done)


def test_one_slow_process_is_remarked_on(tmp_path):
    run = paired(1, 1)
    time = run["results"][0]["time_us"]
    first = zip(time["rounds"], time["sessions"], strict=True)
    time["rounds"] = [us * (6 if session == 0 else 1) for us, session in first]
    (change,) = gate_of(compare(tmp_path, run))["changes"]
    assert "one process took 6.0 times as long" in change["remark"]


def test_a_wrong_baseline_fails(tmp_path):
    other = {"case": {"heads": 1}}
    results = [result("old", 200), result("new", 100)]
    results += [result("old", status="wrong", **other), result("new", 100, **other)]
    run = made_up.run(results, threshold=0.05, baseline="old")
    assert outcome_of(compare(tmp_path, run)) == "failed"


def test_a_twin_that_never_ran_guards_nothing(tmp_path):
    results = [*paired(1)["results"], result("b@base", status="crashed"), result("b", 100)]
    done = compare(tmp_path, made_up.run(results, threshold=0.05))
    assert outcome_of(done) == "inconclusive" and "b has no earlier time" in said(done)


def test_a_lone_shard_is_inconclusive(tmp_path):
    shard = {"shard": {"index": 0, "count": 2}}
    for runs in ([paired(1) | shard], [run_of(a=100) | shard] * 2):
        done = compare(tmp_path, *runs)
        assert outcome_of(done) == "inconclusive" and "shard 0/2 alone" in said(done)


def test_what_is_skipped_on_both_sides_could_hide_anything(tmp_path):
    run = made_up.run([result("a", 100), result("b", status="skipped", reason="too long")])
    done = compare(tmp_path, run, run)
    assert outcome_of(done) == "inconclusive" and "measure.budget" in said(done)


def test_untimed_runs_say_nothing_of_speed(tmp_path):
    assert outcome_of(compare(tmp_path, run_of(a=None), run_of(a=None))) == "inconclusive"


def test_a_twin_of_nothing_is_no_excuse(tmp_path):
    results = [*paired(1)["results"], result("x@base", status="crashed")]
    assert outcome_of(compare(tmp_path, made_up.run(results, threshold=0.05))) == "failed"


@pytest.mark.parametrize(
    ("us", "word"), [(100, "passed"), (107, "failed"), (SCATTERED, "inconclusive")]
)
def test_a_pair_that_was_not_interleaved_is_judged_as_separate_runs(tmp_path, us, word):
    results = [result("a@base", 100), result("a", us, notes={"alone": "for lack of memory"})]
    done = compare(tmp_path, made_up.run(results, threshold=0.05))
    assert outcome_of(done) == word and "not interleaved" in said(done)


def test_the_times_on_a_line_include_the_rechecks(tmp_path):
    done = compare(tmp_path, paired(1.25, 1.8, 1.8))
    (change,) = gate_of(done)["changes"]
    plain = change["after"]["median_us"] / change["before"]["median_us"]
    assert 1.5 < plain < change["ratio"] == pytest.approx(1.8)
    assert f"the times alone differ by {100 * (plain - 1):+.1f}%" in said(done)
    assert "round by round" in said(done).split("times alone")[1]
    assert "times alone" not in said(compare(tmp_path, paired(1.8, 1.8)))


def test_a_live_paired_run_agrees_with_its_files(bench):
    flags = ["--shape", "1,1,16,8", "--backend", "flash@base=flash,flash", "--quick"]
    flags += ["--set", "warmup=1ms", "--shard", "0/2", "--threshold", "900"]
    done = bench(*flags)
    assert outcome_of(done) == "inconclusive"
    assert outcome_of(bench(*flags, "--allow-inconclusive"), allowed=True) == "inconclusive"
    assert json.loads(execute("compare", done.folder, "--json").stdout) == gate_of(done)
