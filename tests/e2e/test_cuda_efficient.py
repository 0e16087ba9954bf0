"""The mma.sync kernels under the verifier."""

from functools import partial

import pytest
from cuda_kernels import NO_TOOLKIT, environment, never_run, on_both, verified

DTYPES = ["bf16", "fp16", "fp32"]
TWO_MULTIPROCESSORS = {"multiprocessors": 2}


@pytest.fixture
def verify(bench, place):
    return partial(verified, bench, place, "efficient")


def launches(outcome):
    return [result["notes"]["forward"] for result in outcome.results]


@NO_TOOLKIT
@pytest.mark.parametrize("place", ["mock"])
def test_every_kernel_that_ships(verify, tmp_path):
    mock = {"kernels": tmp_path / "log", "multiprocessors": 1}
    tiny = {"heads": 1, "seq_q": 20, "seq_kv": 70}
    dims = {"dtype": DTYPES, "head_dim": [64, 128, 256]}
    wide = {"dtype": DTYPES, "head_dim": 64, "head_dim_v": 512}
    verify([{**tiny, **dims}, {**tiny, **wide}], mock=mock, kernel="short")
    verify(
        [{**tiny, **dims, "dtype": DTYPES[:2]}, {**tiny, **dims, "head_dim": [64, 128]}],
        mock=mock,
        kernel="long",
        splits=2,
    )
    verify([{**tiny, "dtype": DTYPES[:2], "head_dim": [64, 128]}], mock=mock, kernel="unrolled")
    others = [
        {"dtype": DTYPES[:2], "heads": 1, "seq_q": 9, "seq_kv": [30, 50], "head_dim": [32, 64]},
        {"heads": 1, "head_dim": 16, "seq_q": 64, "seq_kv": 1024, "mask": "padding"},
        {**tiny, "kv_dtype": "int8", "head_dim": [32, 160]},
        {**tiny, **dims, "pass": "backward"},
        {**tiny, **wide, "pass": "backward"},
        {"dtype": DTYPES, "shape": [1, 1, 139, 64], "head_dim": [64, 128], "pass": "backward"},
    ]
    verify(others, mock=mock)
    assert never_run(mock["kernels"], "efficient") == set()


@on_both
@pytest.mark.parametrize("kernel", ["long", "short"])
def test_every_variant(verify, kernel):
    shape = {"heads": 2, "kv_heads": 1, "seq_q": 37, "seq_kv": 150, "causal": "bottom_right"}
    cases = [
        {"dtype": DTYPES, "head_dim": [33, 128]},
        {"dtype": DTYPES if kernel == "short" else DTYPES[:2], "head_dim": 256},
        {"head_dim": 576, "head_dim_v": 512},
    ]
    outcome = verify([{**shape, "cases": cases}], kernel=kernel)
    assert all(launch.startswith(kernel) for launch in launches(outcome))


FEATURES = [
    {"mask": ["bool", "additive", "padding"], "seq_kv": [128, 131]},
    {"mask": "additive", "mask_pattern": ["empty_rows", "lowest_row", "hidden_prefix"]},
    {"mask": {"kind": "additive", "dtype": "fp32"}, "softcap": 2},
    {"scale": [0, -0.125], "causal": True},
    {"values": ["far_below", "outlier", "nan_row"], "dtype": ["fp16", "fp32"]},
    {"dropout": 0.2, "dtype": ["bf16", "fp32"]},
    {"causal": "bottom_right", "window": 20, "sinks": True, "seq_kv": [30, 131]},
    {"layout": ["bshd", "strided"], "head_dim_v": 24},
    {"page_size": [1, 6, 16, 48]},
    {"lengths": [[40, 131], [1, 70], [0, 9], [5, 0]], "page_size": ["none", 16]},
]


def features(shape, cases):
    """Lengths stand in for the shape's own."""
    heads = {key: value for key, value in shape.items() if not key.startswith("seq")}
    return [{**(heads if "lengths" in case else shape), **case} for case in cases]


@on_both
@pytest.mark.parametrize(
    ("kernel", "splits", "merger"),
    [("long", 1, ""), ("long", 3, "second kernel"), ("short", 1, ""), ("short", 3, "last block")],
)
def test_features(verify, kernel, splits, merger):
    shape = {"heads": 3, "kv_heads": 1, "head_dim": 40, "seq_q": 40, "seq_kv": 131}
    outcome = verify(features(shape, FEATURES), kernel=kernel, splits=splits)
    assert launches(outcome)[0].endswith(merger or "stages")


ORDINARY = [
    {"head_dim": [64, 128], "dtype": DTYPES[:2], "causal": "bottom_right"},
    {"seq_kv": [65, 128], "layout": "bshd", "sinks": True},
    {"causal": True, "window": 20, "seq_q": 150},
    {"causal": "bottom_right", "seq_kv": 70, "seq_q": 150},
    {"values": ["very_low", "outlier", "nan_row"], "dtype": "fp16"},
    {"page_size": 48, "causal": "bottom_right", "window": 70},
    {
        "lengths": [[90, 131], [20, 70], [0, 9], [30, 0]],
        "page_size": ["none", 16],
        "unused_slots": "nan",
    },
    {"head_dim": 64, "pass": "train", "layout": "mixed"},
    {"head_dim": 64, "layout": "far"},
]


@NO_TOOLKIT
@pytest.mark.parametrize("place", ["mock"])
@pytest.mark.parametrize(("chip", "rows"), [("sm_80", 256), ("sm_86", 128)])
def test_ordinary_cases_are_unrolled_to_fit_the_chip(verify, chip, rows):
    shape = {"heads": 3, "kv_heads": 1, "head_dim": 128, "seq_q": 90, "seq_kv": 200}
    outcome = verify(features(shape, ORDINARY), mock={"chip": chip, "multiprocessors": 1})
    for result, launch in zip(outcome.results, launches(outcome), strict=True):
        wanted = rows if result["case"]["head_dim"] == 128 else 128
        assert launch.startswith(f"unrolled {wanted}x64"), result["id"]


@on_both
@pytest.mark.parametrize(("dim", "warps"), [(64, 8), (128, 4)])
def test_unrolled_tiles_split_their_keys(verify, dim, warps):
    shape = {"heads": 2, "kv_heads": 1, "head_dim": dim, "seq_q": 70, "seq_kv": 330}
    cases = [{"causal": [False, "bottom_right"]}, {"lengths": [[70, 330], [40, 9]], "sinks": True}]
    outcome = verify(features(shape, cases), kernel="unrolled", warps=warps, splits=3)
    wanted = f"unrolled {32 * warps}x64, {warps} warps, 2 stages, 3 splits"
    assert all(launch.startswith(wanted) for launch in launches(outcome))


@on_both
def test_the_small_kernel(verify):
    cases = [
        {"dtype": ["bf16", "fp16"], "seq_kv": [1, 32, 50], "head_dim": [8, 32, 40]},
        {"dropout": 0.2, "causal": True, "mask": ["none", "bool", "additive"]},
        {"mask": "additive", "mask_pattern": ["empty_rows", "lowest_row"], "seq_kv": 31},
        {"sinks": True, "softcap": 2, "layout": "strided", "head_dim_v": 64},
        {"scale": [0, -1], "causal": "bottom_right", "seq_kv": 20, "window": 7},
        {"values": ["far_below", "outlier", "nan_row"]},
    ]
    outcome = verify([{"shape": [2, 3, 32, 32], "kv_heads": 1, "cases": cases}])
    assert set(launches(outcome)) == {"small"}


@on_both
def test_decode_splits_its_keys_in_one_launch(verify):
    cases = [{"page_size": ["none", 16]}, {"heads": 16, "head_dim": 576, "head_dim_v": 512}]
    shape = {"heads": 4, "kv_heads": 1, "head_dim": 128, "seq_q": 1, "seq_kv": 1100}
    outcome = verify([{**shape, "cases": cases}], mock={"multiprocessors": 4})
    assert all(" splits " in launch for launch in launches(outcome))
    assert all(launch.endswith("last block") for launch in launches(outcome)[:2])


@on_both
def test_a_scanned_mask(verify):
    cases = [
        {"mask": ["document", "padding"], "causal": [False, "bottom_right"]},
        {"mask": "additive", "mask_pattern": ["empty_rows", "hidden_prefix"]},
        {"mask": "bool", "mask_density": 0.002, "causal": "bottom_right", "window": 300},
    ]
    outcome = verify([{"heads": 1, "head_dim": 16, "seq_q": 150, "seq_kv": 1100, "cases": cases}])
    assert all(launch.startswith("mask scan") for launch in launches(outcome))


@on_both
def test_gradients(verify):
    shape = {"pass": "train", "heads": 2, "kv_heads": 1, "head_dim": 40, "seq_q": 40, "seq_kv": 70}
    cases = [
        {"dtype": DTYPES, "head_dim": [33, 160], "causal": "bottom_right", "window": 25},
        {"dtype": DTYPES, "dropout": 0.2, "pass": "backward"},
        {"mask": "additive", "mask_pattern": ["empty_rows", "lowest_row"], "seq_kv": [20, 70]},
        {"mask": "bool", "softcap": 2, "sinks": True, "layout": "strided", "scale": -0.3},
        {"lengths": [[40, 70], [1, 33], [0, 9], [5, 0]], "causal": [False, "bottom_right"]},
        {"head_dim": 576, "head_dim_v": 512, "seq_q": 5},
    ]
    verify(features(shape, cases))


@on_both
def test_tall_gradient_tiles(verify, place):
    # They need two blocks for each multiprocessor.
    sweep = {"batch": 1 if place == "mock" else 200, "pass": "backward", "heads": 2, "seq": 139}
    cases = [{"head_dim": 64, "dtype": "fp16"}, {"head_dim": [33, 128], "causal": True}]
    verify([{**sweep, "cases": cases}], mock=TWO_MULTIPROCESSORS)


@NO_TOOLKIT
@pytest.mark.parametrize("place", ["mock"])
@pytest.mark.parametrize("chip", ["sm_80", "sm_86", "sm_90"])
def test_random_cases(verify, chip):
    sweep = {"random": {"count": 25, "seed": int(chip[3:])}}
    verify([sweep], mock={"chip": chip, **TWO_MULTIPROCESSORS})


@on_both
def test_every_hard_case_is_right_unless_it_has_topk_or_needs_more_shared_memory(bench, place):
    # The interpreter has time for a few only, among them one that sm_86 has no room for.
    few = ["--filter", "/1x1x[38]x|fp32/1x16x1x576/"] if place == "mock" else []
    env = environment(place, chip="sm_86")
    outcome = bench("check", "--backend", "efficient", *few, device="cuda", env=env)
    has_room = float(outcome.run["environment"]["capability"]) == 9
    assert len(outcome.results) > (8 if few else 700)
    for result in outcome.results:
        is_widest = (result["case"]["dtype"], result["case"]["head_dim"]) == ("fp32", 576)
        excused = is_widest and not has_room and "shared memory" in result["reason"]
        excused |= "topk" in result["case"]
        assert result["status"] == ("unsupported" if excused else "ok"), result
    assert outcome.status == 0


@NO_TOOLKIT
@pytest.mark.parametrize(
    ("chip", "arguments", "reason"),
    [
        ("sm_90", ["--head-dim-v", "520"], "head_dim_v is over 512"),
        ("sm_86", ["--head-dim-v", "512"], "shared memory"),
        ("sm_75", [], "sm_80 or later, and this is sm_75"),
        ("sm_90", ["--option", "efficient.stages=9"], "option stages is '9', not one of: 2, 3"),
    ],
)
def test_refusals_name_their_cause(bench, chip, arguments, reason):
    case = ["--shape", "1,1,8,576", "--dtype", "fp32"]
    outcome = bench(
        "support",
        "--backend",
        "efficient",
        *case,
        *arguments,
        device="cuda",
        env=environment(chip=chip),
    )
    assert reason in outcome.stderr + "".join(result["reason"] for result in outcome.results)
