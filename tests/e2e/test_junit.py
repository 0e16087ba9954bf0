"""junit.xml has a failure exactly if the run that it tells of has failed."""

from xml.etree import ElementTree

import made_up
import pytest
from conftest import TEST_PLUGINS, execute
from made_up import HOSTILE, result

CASES = ("--heads", 1, "--head-dim", 8, "--seq", "8,13", "--dtype", "fp32")
BAD = ("--backend", f"bad={TEST_PLUGINS}/misbehaving.so", "--option", "bad.fault=nudge")


def cases_of(outcome):
    """Each as its class, its state and its text."""
    suite = ElementTree.parse(outcome.folder / "junit.xml").find("testsuite")
    cases = [(case.get("classname"), case[0].tag, case[0].text) for case in suite.iter("testcase")]
    states = [state for _, state, _ in cases]
    counts = [int(suite.get(count)) for count in ("tests", "failures", "skipped")]
    assert counts == [len(cases), states.count("failure"), states.count("skipped")]
    assert outcome.status == int("failure" in states)
    return cases


def test_each_result_is_a_test_and_report_writes_them_again(bench):
    outcome = bench("support", *CASES, *BAD, "--backend", "cudnn")
    cases = cases_of(outcome)
    assert [case[:2] for case in cases] == [
        ("bad", "system-out"),
        ("cudnn", "skipped"),
        ("bad", "failure"),
        ("cudnn", "skipped"),
    ]
    assert cases[2][2].startswith("wrong: ") and "\nsdpa-bench support --" in cases[2][2]
    (outcome.folder / "junit.xml").unlink()
    assert cases_of(execute("report", outcome.folder, folder=outcome.folder)) == cases


def test_a_check_that_verified_nothing_fails(bench):
    flags = ("--backend", f"mine={TEST_PLUGINS}/mutants.so", "--option", "mine.only=nothing")
    failures = [case for case in cases_of(bench("check", *flags)) if case[1] == "failure"]
    assert [text.split(" (")[0].split("\n")[0] for _, _, text in failures] == [
        "mine verified nothing",
        "mine covered too little",
    ]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"complete": False}, "the run was interrupted"),
        ({"shard": {"index": 0, "count": 2}}, "shard 1/2 is missing"),
        ({"coverage": [{"backend": "a", "thin": "it ran 1 case"}]}, "it ran 1 case"),
    ],
)
def test_a_run_fails_as_a_whole_though_its_results_pass(tmp_path, fields, text):
    whole, own = cases_of(made_up.report(tmp_path, made_up.run([result("a")], **fields)))
    assert whole[:2] == ("run", "failure") and text in whole[2]
    assert own[:2] == ("a", "system-out")


def test_runs_side_by_side_with_expected_faults_and_hostile_text(tmp_path):
    fault = {"status": "crashed", "reason": HOSTILE + "\uffff"}
    old = made_up.run([result("a", expected=True, **fault)], label="old")
    new = made_up.run([result("a", **fault)], label="new", name=HOSTILE)
    cases = cases_of(made_up.report(tmp_path, old, new))
    assert [case[:2] for case in cases] == [("a@old", "skipped"), ("a@new", "failure")]
    assert "</script><img src=x" in cases[1][2]


def test_another_tools_file_stays_and_our_stale_one_goes(tmp_path):
    flags = (*CASES, "--backend", "math", "--device", "cpu", "--force")
    junit = tmp_path / "junit.xml"
    junit.write_text("<testsuites/>")
    refused = execute("support", *flags, folder=tmp_path)
    assert refused.status == 2 and "junit.xml was not written by sdpa-bench" in refused.stderr
    assert execute("--quick", *flags, folder=tmp_path).status == 0
    assert junit.read_text() == "<testsuites/>"
    junit.unlink()
    assert execute("support", *flags, folder=tmp_path).status == 0 and junit.exists()
    assert execute("--quick", *flags, folder=tmp_path).status == 0 and not junit.exists()
