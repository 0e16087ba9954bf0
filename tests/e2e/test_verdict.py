"""The verdict: against what is run today, what to use, what it gains, and the line that gets it."""

import json

import made_up
import pytest
from conftest import execute
from made_up import result, said, save, step


def verdict(folder, run, *flags):
    return execute("verdict", *save(folder, run), *flags)


def recommended(folder, run, *flags):
    return json.loads(verdict(folder, run, "--json", *flags).stdout)["recommendation"]


def three(flash=100, **fields):
    times = {"math": 900, "flash": flash, "torch.auto": 300}
    return [result(name, us, **fields) for name, us in times.items()]


def test_it_is_against_the_baseline_or_else_pytorch(tmp_path):
    run = made_up.run(three())
    text = said(verdict(tmp_path, run))
    assert "Use flash in place of torch.auto: 3.00× as fast, which saves 200 µs per call." in text
    assert f'with sdpa_bench.use("{tmp_path}/run0.json"): ...' in text
    assert "as fast as math" not in text
    text = said(verdict(tmp_path, run, "--baseline", "math"))
    assert "Use flash in place of math: 9.00× as fast, which saves 800 µs per call." in text


@pytest.mark.parametrize(
    "rival",
    [
        result("flash", 298),
        result("flash", 100, status="wrong", reason="it is"),
        result("flash", 100, accuracy="fp8"),
    ],
    ids=["a tie", "wrong", "lossy"],
)
def test_only_a_clear_verified_and_exact_gain_is_advised(tmp_path, rival):
    found = recommended(
        tmp_path, made_up.run([rival, result("math", 900), result("torch.auto", 300)])
    )
    assert found["headline"].startswith("Keep torch.auto") and found["python"] is None


def test_no_line_is_promised_for_a_call_that_pytorch_cannot_make(tmp_path):
    found = recommended(tmp_path, made_up.run(three(case={"softcap": 30})))
    assert found["headline"].startswith("Use flash") and found["python"] is None
    assert "cannot make the call" in found["remarks"][0]


def test_a_disturbed_backend_is_judged_by_its_best_round(tmp_path):
    disturbed = result("torch.auto", [19367, 13638, 19344, 38, 40, 15904])
    same, faster = (result("flash", [us * n for n in (3, 1, 1, 1, 1, 1)]) for us in (34, 20))
    assert recommended(tmp_path, made_up.run([disturbed, same]))["headline"].startswith("Keep")
    assert recommended(tmp_path, made_up.run([disturbed, faster]))["headline"].startswith("Use")


def test_the_routes_of_a_captured_program_are_what_is_advised(tmp_path):
    results = [*three(flash=298), *three(case={"heads": 2}), result("cudnn", 10, case={"heads": 2})]
    run = made_up.run(results, measure={"caller": "pytorch"})
    found = json.loads(verdict(tmp_path, run, "--json").stdout)
    assert [route["backends"][0] for route in found["routes"]] == ["torch.auto", "flash"]
    assert (
        "Use flash in place of torch.auto in 1 of 2 cases: 3.00×"
        in found["recommendation"]["headline"]
    )
    assert "cudnn is faster in 1 case" in found["recommendation"]["remarks"][0]


def test_a_step_pays_for_each_new_shape(tmp_path):
    """flash's calls are quicker, but it prepares each of 10 shapes for 5 ms."""
    sweeps = [{"name": "main", "calls": 100, "shapes": 10}]
    results = [
        result("flash", 100, sweeps=sweeps, first_call_us=5100),
        result("math", 200, sweeps=sweeps, first_call_us=200),
        result("torch.auto", 300, sweeps=sweeps, first_call_us=400),
    ]
    (gain,) = recommended(tmp_path, made_up.run(results, steps=[step("main", results[0])]))["gains"]
    assert (gain["use"], gain["per"]) == (["math"], "step")
    assert gain["times"] == [pytest.approx({"today_us": 31000, "best_us": 20000})]


def test_a_long_run_ends_in_one_screen_that_keeps_its_faults(tmp_path):
    results = [r for n in range(200) for r in three(sweep=f"s{n // 5}", case={"heads": n + 1})]
    results[1].update(status="wrong", reason="off by one")
    brief, whole = (verdict(tmp_path, made_up.run(results), *flags) for flags in ([], ["--tables"]))
    assert len(brief.stdout.splitlines()) <= 30 < 600 < len(whole.stdout.splitlines())
    for outcome in (brief, whole):
        assert outcome.status == 1 and "FAULT: flash is wrong" in outcome.stdout
        assert "Use flash in place of torch.auto in 199 of 200 cases" in said(outcome)


def test_the_files_lead_with_it(tmp_path):
    folder = made_up.report(tmp_path, made_up.run(three())).folder
    for name in ("report.md", "report.html"):
        assert "Use flash in place of torch" in (folder / name).read_text()
