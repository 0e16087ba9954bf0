"""The support matrix stays short, however many cases there are."""

import itertools
import random

from made_up import report, result, run, said

GRID = [
    {"dtype": dtype, "mask": mask, "head_dim": dim, "seq_q": seq}
    for dtype, mask, dim, seq in itertools.product(
        ("bf16", "fp16", "fp32"), ("none", "bool", "additive"), (33, 40, 63, 64), range(1, 11)
    )
]


def support(folder, *judges):
    """A judge gives a case's status and reason, or nothing where it is ok."""
    results = []
    for case, judge in itertools.product(GRID, judges):
        status, reason = judge(case) or ("ok", "")
        results.append(result(judge.__name__, case=case, status=status, reason=reason))
    return report(folder, run(results))


def test_like_cases_share_a_row(tmp_path):
    def narrow(case):
        return case["dtype"] == "fp32" and ("unsupported", "no fp32")

    def even(case):
        return case["head_dim"] % 2 and ("unsupported", f"dim {case['head_dim']} is odd")

    outcome = support(tmp_path, narrow, even)
    assert len(outcome.stdout.splitlines()) < 20
    assert "dtype=bf16,fp16 head_dim=40,64 (120 cases) ok ok" in said(outcome)
    assert "dtype=fp32 head_dim=33,63 (60 cases) no [2] no [1]" in said(outcome)
    assert "[1] even unsupported at head_dim=33,63, for example: dim 33 is odd" in said(outcome)
    assert "[2] narrow unsupported at dtype=fp32: no fp32" in said(outcome)


def test_cases_that_follow_no_rule_are_counted(tmp_path):
    draw = random.Random(1)
    refused, wrong = (draw.sample(GRID, count) for count in (100, 50))

    def moody(case):
        return case in refused and ("unsupported", "not today")

    def faulty(case):
        return case in wrong and ("wrong", "row 3")

    outcome = support(tmp_path, moody, faulty)
    assert len(outcome.stdout.splitlines()) < 40
    assert "of 360 cases moody faulty ok 260 310 wrong 50 unsupported 100" in said(outcome)
    assert "moody unsupported in 100 cases: not today" in said(outcome)
    assert "report.html has each of them" in said(outcome)
