"""What the reports conclude from a run's figures."""

import pytest
from made_up import PEAKS, counters, report, result, run, said, table_of, timing


@pytest.fixture
def analyse(tmp_path):
    return lambda *results, **fields: report(tmp_path, run(list(results), **fields))


def places(outcome):
    return list(table_of(outcome).place.fillna(""))


def test_only_ok_is_ranked(analyse):
    outcome = analyse(
        result("math", 30), result("flash", 10), result("cheat", 1, status="wrong", reason="row 3")
    )
    assert places(outcome) == ["behind", "winner", ""]
    assert list(table_of(outcome).speedup[:2]) == pytest.approx([1, 3])
    assert "main: flash wins, 3.00× as fast as math." in said(outcome)
    assert "FAULT: cheat is wrong on 1 case" in said(outcome)
    assert outcome.status == 1


def test_one_wild_round_does_not_turn_a_lead_into_a_tie(analyse):
    times = {1: (10, 20), 2: (10, 20), 3: ([1000, 10, 10], [20, 20, 20])}
    outcome = analyse(
        *(
            result(backend, us, case={"heads": heads})
            for heads, pair in times.items()
            for backend, us in zip("ab", pair, strict=True)
        )
    )
    assert "main: a wins, 2.00× as fast as b." in said(outcome)


def test_a_wild_round_does_not_hide_a_factor_of_eight(analyse):
    outcome = analyse(result("a", [1150, 1140, 12000]), result("b", [9740, 9700, 9800]))
    assert places(outcome) == ["winner", "behind"]


def test_a_stored_time_far_beyond_the_roof_is_not_ranked(analyse):
    outcome = analyse(result("a", 20), result("b", 40), result("cached", 0.05))
    assert places(outcome) == ["winner", "behind", ""]
    assert "FAULT: cached has a false time in 1 case" in said(outcome)
    assert outcome.status == 1


@pytest.mark.parametrize(("load", "count"), [(0.6, 2), (0.0, 40)])
def test_a_busy_host_is_said_once_at_the_top(analyse, load, count):
    noisy = {
        "cautions": [{"kind": "noisy", "detail": "wide"}],
        "time_us": timing(20, other_load=load),
    }
    outcome = analyse(*(result("a", case={"batch": 1 + n}, **noisy) for n in range(count)))
    assert outcome.stdout.splitlines()[2].startswith("The host was busy")
    assert f"{count} of {count} times are less precise" in said(outcome)
    assert "noisy" not in outcome.stdout and "*" not in outcome.stdout


def test_a_few_noisy_results_on_a_quiet_host_keep_their_flags(analyse):
    outcome = analyse(result("a", 20, cautions=[{"kind": "noisy", "detail": "wide"}]))
    assert "1 result flagged as noisy" in said(outcome) and "busy" not in outcome.stdout


def test_the_margin_is_over_the_closest_rival(analyse):
    times = [("a", 1, 10), ("b", 1, 12), ("c", 1, 50), ("a", 2, 10), ("c", 2, 50), ("d", 2, 9000)]
    results = [result(backend, us, case={"heads": heads}) for backend, heads, us in times]
    outcome = analyse(*results, result("a", status="skipped", case={"heads": 3}))
    assert "a wins, 1.20× as fast as b on the 1 case that both ran." in said(outcome)
    assert "Fastest in both cases. No backend has a time for 1 other case." in said(outcome)


def test_an_expected_fault_is_marked_and_passes(analyse):
    outcome = analyse(result("a", 1), result("b", status="wrong", reason="NaN", expected=True))
    assert "wrong (expected)" in said(outcome)
    assert "FAULT" not in outcome.stdout
    assert outcome.status == 0


def test_speed_ups_are_over_the_named_baseline_or_absent(analyse):
    other = {"seq_q": 2048}
    outcome = analyse(
        result("a", 30),
        result("b", 10),
        result("a", 30, case=other),
        result("b", status="unsupported", reason="too long", case=other),
        baseline="b",
    )
    assert list(table_of(outcome).speedup.fillna(0)) == pytest.approx([1 / 3, 1, 0, 0])
    assert "b unsupported at seq=2048: too long" in said(outcome)


@pytest.mark.parametrize(
    ("rival", "expected"),
    [
        ([10.5, 21, 31.5, 42, 52.5, 63], ["winner", "behind"]),  # drift, which pairing cancels
        ([63, 52.5, 42, 31.5, 21, 10.5], ["tie", "tie"]),  # the same values as noise
        ([10.05, 20.1, 30.15, 40.2, 50.25, 60.3], ["tie", "tie"]),  # steady, but within 1%
    ],
)
def test_ties(analyse, rival, expected):
    outcome = analyse(result("a", [10, 20, 30, 40, 50, 60]), result("b", rival))
    assert places(outcome) == expected
    assert ("a and b tie" in said(outcome)) == ("tie" in expected)


def test_a_sweep_is_not_won_on_a_few_cases(analyse):
    sizes = [{"seq_q": seq} for seq in (128, 256, 512, 1024)]
    outcome = analyse(
        *[result("slow", us, case=case) for us, case in zip((20, 80, 20, 80), sizes, strict=True)],
        *[result("broad", 10, case=case) for case in sizes],
        result("narrow", 0.001, case=sizes[0]),
    )
    assert "broad wins, 4.00× as fast as slow." in said(outcome)
    assert "narrow is 10000× as fast on the 1 case that both ran." in said(outcome)


def test_a_result_on_another_timer_is_ranked_apart(analyse):
    fallback = result("c", 1, time_us=timing(1, timer="events"))
    outcome = analyse(result("a", 10), result("b", 20), fallback)
    assert places(outcome) == ["winner", "behind", "alone"]
    assert "ranked apart" in said(outcome)


@pytest.mark.parametrize(
    ("clocks", "clock"),
    [({"span": 30}, "span"), ({"host": 30}, "host time"), ({"host": 9}, None)],
)
def test_span_or_host_time_that_would_change_the_winner(analyse, clocks, clock):
    text = said(analyse(result("a", 10, time_us=timing(10, **clocks)), result("b", 20)))
    assert text.count("the winner would change") == bool(clock)
    assert clock is None or f"By {clock}" in text


@pytest.mark.parametrize(
    ("cache", "flops", "size", "us", "verdict"),
    [
        ("cold", 10**12, 10**6, 2000, "no cause found; it reaches 50% of peak compute"),
        ("cold", 10**12, 10**6, 1400, "bound by compute, 71% of peak"),
        # The output, 2**20 bytes, may stay in the cache.
        ("cold", 10**6, 91 * 10**5 + 2**20, 10, "bound by memory, 91% of bandwidth"),
        ("warm", 10**6, 4 * 10**7, 10, "no cause found; it reaches 40% of cache bandwidth"),
        ("warm", 10**6, 4 * 10**7, 5, "bound by cache, 80% of its bandwidth"),
        ("warm", 10**6, 10**9, 1000, "bound by memory, 95% of bandwidth"),
        ("cold", 10**6, 10**3, 2, "too small to fill the device, 2.0 times the shortest launch"),
    ],
)
def test_roofline(analyse, cache, flops, size, us, verdict):
    made = result("a", us, flops={"dense": flops, "useful": flops}, bytes=size)
    outcome = analyse(made, measure={"cache": cache})
    written = outcome.results[0]
    assert written["verdict"] == table_of(outcome).verdict[0] == verdict
    assert written["roofline"]["share"] == pytest.approx(written["roofline"]["limit_us"] / us)
    assert written["tflops"] == pytest.approx(flops / us / 1e6)


def test_a_device_of_its_own_has_no_roof(analyse):
    outcome = analyse(result("a", 10, time_us=timing(10, timer="host")), peaks=PEAKS)
    assert outcome.results[0]["roofline"] is None
    assert "timed by the host's clock" in said(outcome)


def test_waste(analyse):
    useful, size = result("a")["flops"]["useful"], result("a")["bytes"]
    outcome = analyse(
        result("padder", 100, counters=counters(32 * useful, size)),
        result("mover", 100, counters=counters(useful, 6 * size)),
        result("uncounted", 100),
    )
    padder, mover, uncounted = outcome.results
    assert (padder["flop_waste"], padder["verdict"]) == (32, "31 of 32 FLOPs are padding")
    assert (mover["byte_waste"], mover["verdict"]) == (6, "moves 6.0 times the bytes needed")
    assert uncounted["flop_waste"] is None
    assert "31 of 32 FLOPs are padding" in outcome.stdout


def test_what_is_not_padding(analyse):
    useful = result("a")["flops"]["useful"]
    halved = {"case": {"causal": "top_left"}, "flops": {"dense": useful, "useful": useful // 2}}
    outcome = analyse(
        result("three-pass", 1000, case={"dtype": "fp32"}, counters=counters(3 * useful)),
        result("masker", 100, counters=counters(useful), **halved),
    )
    assert outcome.results[0]["verdict"].startswith("no cause found")
    assert outcome.results[0]["verdict"].endswith("of peak compute")
    assert outcome.results[1]["verdict"] == "50% of its FLOPs are on hidden pairs"


@pytest.mark.parametrize(
    ("rival", "us", "status", "advised"),
    [
        ("torch.cudnn", 90, "ok", True),
        ("torch.cudnn", 97, "ok", False),
        ("torch.cudnn", 50, "wrong", False),
        ("torch.flash", 90, "ok", False),  # what it chose
        ("cudnn", 50, "ok", False),  # not PyTorch's to choose
    ],
)
def test_advice(analyse, rival, us, status, advised):
    automatic = result("torch.auto", 100, notes={"torch_choice": "torch.flash"})
    outcome = analyse(automatic, result(rival, us, status=status))
    line = "sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):"
    for text in (outcome.stdout, (outcome.folder / "report.md").read_text()):
        assert ("sdpa_kernel" in text) == (line in text) == advised


def test_notes_of_backends(analyse):
    dense = result("a")["flops"]["dense"]
    outcome = analyse(
        result("agrees", 10, notes={"flop_counter": str(dense)}),
        result("differs", 20, notes={"flop_counter": "0", "padded": "yes"}, gradients_repeat=False),
    )
    assert "FlopCounterMode differs from the dense count in 1 result differs on" in said(outcome)
    assert f"0 (it has no formula for this kernel), where dense is {dense}" in said(outcome)
    assert "differs's gradients differ from call to call" in said(outcome)
    assert list(table_of(outcome).padded) == [False, True]


def test_a_feature_costs_what_it_adds_to_the_plain_case(analyse):
    outcome = analyse(
        result("a", 100),
        result("a", 50, case={"causal": "top_left"}),
        result("a", 130, case={"dropout": 0.2}),
        result("a", 500, case={"dropout": 0.2, "causal": "top_left"}),
        result("a", 200, case={"dtype": "fp32"}),
    )
    assert "fp32 over bf16 2.00× causal=top_left 0.50× dropout=0.2 1.30×" in said(outcome)
