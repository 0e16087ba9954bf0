"""The Hopper kernels under the verifier."""

import pytest
from cuda_kernels import NO_TOOLKIT, PLACES, environment, never_run, verified


@pytest.fixture(params=PLACES)
def place(request):
    return request.param


@pytest.fixture
def verify(bench, place, tmp_path):
    """Verifies sweeps, and gives the outcome. Every result must be right, and none refused."""

    def run(sweeps, multiprocessors=2, **options):
        mock = {"multiprocessors": multiprocessors, "kernels": tmp_path / "log"}
        return verified(bench, place, "flash", sweeps, mock=mock, **{"forward": "wgmma", **options})

    return run


def noted(outcome, key):
    return {result["notes"][key] for result in outcome.results}


def variants(verify, which):
    notes = verify([{"shape": [1, 1, 8, 8]}]).run["backends"][0]["notes"]
    return notes[f"{which}_variants"].split()


def features_of(variant):
    return {"mask": "bool", "dropout": 0.2, "softcap": 3} if "general" in variant else {}


def verify_forward_variants(verify):
    for variant in variants(verify, "forward"):
        dim, dim_v = variant[1 : variant.index("m")].split("v")
        dims = {"head_dim": int(dim), "head_dim_v": int(dim_v)}
        cases = [
            {"dtype": "bf16", "seq_q": 200, "seq_kv": 390, "causal": "bottom_right"},
            {"dtype": "fp16", "seq_q": 70, "seq_kv": 190},
        ]
        sweep = {"heads": 2, **dims, **features_of(variant), "cases": cases}
        assert noted(verify([sweep], 1, forward=variant), "forward") == {variant}


def verify_backward_variants(verify):
    for variant in variants(verify, "backward"):
        cases = [
            {"dtype": "bf16", "seq_q": 260, "seq_kv": 200, "causal": True},
            {"dtype": "fp16", "seq_q": 70, "seq_kv": 130},
        ]
        shape = {"heads": 2, "kv_heads": 1, "head_dim": int(variant[1 : variant.index("s")])}
        sweep = {"pass": "backward", **shape, **features_of(variant), "cases": cases}
        assert noted(verify([sweep], backward=variant), "backward") == {variant}


def test_slots_past_a_length_never_reach_a_product(verify):
    ragged = {
        "heads": 2,
        "lengths": [[200, 300], [70, 129], [0, 40], [33, 0]],
        "unused_slots": "nan",
    }
    cases = [
        {"head_dim": [64, 128], "causal": "bottom_right", "pass": "train"},
        {"head_dim": 256},
        {"head_dim": 64, "page_size": [16, 256], "page_table": ["shared", "sparse"]},
    ]
    verify([{**ragged, "cases": cases}])


def test_strides_of_their_own_and_offsets_past_32_bits(verify):
    verify([{"shape": [2, 2, 130, 64], "pass": "train", "layout": ["mixed", "far"]}])


def test_every_kernel_that_ships(verify, place, tmp_path):
    verify_forward_variants(verify)
    verify_backward_variants(verify)
    shared = {"heads": 2, "kv_heads": 1, "seq": 70, "head_dim": [64, 128], "pass": "backward"}
    verify([{**shared, "dtype": ["bf16", "fp16"]}], shares=2)
    verify([{"shape": [1, 1, 70, 64], "dtype": ["bf16", "fp16"], "mask": "additive"}])
    if place == "mock":
        assert never_run(tmp_path / "log", "hopper") == set()


@pytest.mark.parametrize("schedule", ["strided", "drawn", "paired"])
def test_blocks_take_many_tiles(verify, schedule):
    sweep = {"batch": 2, "heads": 3, "head_dim": 128, "seq_q": 256, "seq_kv": [20, 300]}
    outcome = verify([sweep], 4, schedule=schedule, forward="d128v128m128n128s2")
    assert noted(outcome, "schedule") == {schedule}


@pytest.mark.parametrize("variant", ["d192v192m128n112s2", "d256v256m128n80s2"])
def test_pairs_share_steps_of_any_width(verify, variant):
    sweep = {"heads": 2, "head_dim": int(variant[1:4]), "seq_q": 200, "seq_kv": 400}
    verify([sweep], schedule="paired", forward=variant)


@pytest.mark.parametrize("shares", [1, 2, 4])
def test_a_groups_heads_in_shares(verify, shares):
    shape = {"batch": 2, "heads": 8, "kv_heads": 2, "seq_q": 40, "seq_kv": 140}
    cases = [{"head_dim": 40, "dropout": 0.2}, {"head_dim": 128, "causal": "bottom_right"}]
    outcome = verify([{**shape, "pass": "backward", "cases": cases}], shares=shares)
    assert noted(outcome, "shares") == {str(shares)}


FEATURES = {
    "masks": [
        {"mask": ["bool", "additive", "padding"]},
        {"mask": ["bool", "additive"], "mask_pattern": ["empty_rows", "hidden_prefix"]},
        {"mask": "additive", "mask_pattern": "lowest_row"},
        {"mask": "bool", "mask_shape": [1, 2, 200, 1]},
        {"mask": "document", "heads": 1, "seq_q": 600, "seq_kv": 600, "causal": True},
        {"mask": "padding", "heads": 1, "seq_q": 8, "seq_kv": 8500},
    ],
    "scores": [
        {"scale": [0, -0.125], "causal": True},
        {"softcap": 2, "mask": "additive"},
        {"values": ["far_below", "outlier", "nan_row"], "dtype": "fp16"},
        {"sinks": True, "causal": "bottom_right", "seq_kv": 100},
    ],
    "geometry": [
        {"causal": True, "window": [1, 130], "seq_q": 400, "seq_kv": 400},
        {"head_dim": [8, 40, 72, 160], "layout": "bshd"},
        {"seq_q": 1, "seq_kv": 1},
        {"layout": "strided", "heads": 3, "kv_heads": 1},
    ],
    "gradients": [
        {"pass": "train", "head_dim": 40, "head_dim_v": 24, "layout": "bshd", "sinks": True},
        {"pass": "backward", "causal": "bottom_right", "window": 70, "seq_kv": 150},
        {"pass": "backward", "causal": True, "window": 1, "sinks": True, "dtype": "fp16"},
        {"pass": "backward", "mask": "bool", "mask_pattern": "empty_rows"},
        {"pass": "backward", "scale": -0.125, "mask": "padding"},
        {"pass": "train", "head_dim": 192, "head_dim_v": 128, "dropout": 0.1, "heads": 1},
    ],
}


@pytest.mark.parametrize("cases", FEATURES.values(), ids=FEATURES)
def test_features(verify, cases):
    verify([{"heads": 2, "head_dim": 64, "seq_q": 200, "seq_kv": 270, **case} for case in cases])


# The form changes past a cap of 1024, and there again with scores past a 32nd of the cap.
@pytest.mark.parametrize("cap", [0.01, 50, 1024, 1025, 1e6])
def test_softcap_leaves_the_output_within_one_rounding(verify, cap):
    cases = [
        {"pass": "train", "scale": [0.125, -1, 30]},
        {"pass": "train", "head_dim": 256, "causal": "bottom_right"},  # an mma.sync backward pass
        {"values": ["far_below", "outlier", "nan_row"]},
        {"mask": "additive", "mask_pattern": ["empty_rows", "lowest_row"]},
        {"scale": [0, 0.125], "mask": "bool", "sinks": True},
    ]
    shape = {"heads": 1, "head_dim": 64, "seq_q": 70, "seq_kv": 140, "dtype": "fp16"}
    outcome = verify([{**shape, "softcap": cap, **case} for case in cases])
    # The verifier's limits leave room for tanh.approx, and grow with the cap. This one does not.
    for result in outcome.results:
        assert result["error"]["relative"] < 2**-11, result["id"]


def test_ragged_batches(verify):
    lengths = [[130, 300], [1, 70], [0, 9], [70, 0], [65, 20]]
    sweep = {"heads": 2, "kv_heads": 1, "head_dim": 64, "lengths": lengths, "pass": "train"}
    verify([{**sweep, "causal": [False, "bottom_right"]}])


@pytest.mark.parametrize(
    "variant",
    [
        "d64v64m64n128s3",
        "d128v128m128n128s3-held",
        "d192v192m128n112s2",
        "d64v64m128n128s3-general",
    ],
)
def test_paged_caches(verify, variant):
    cases = [
        {"batch": 2, "seq_q": 70, "seq_kv": 410, "page_size": [16, 96, 256]},
        {"lengths": [[130, 300], [1, 70], [70, 0]], "page_size": 32, "window": 150},
    ]
    shape = {"heads": 2, "kv_heads": 2, "head_dim": 64, "causal": "bottom_right"}
    verify([{**shape, **features_of(variant), "cases": cases}], forward=variant)


def test_other_shapes_go_to_the_mma_kernels(verify):
    cases = [
        {"seq_q": 1},
        {"seq_q": 32, "seq_kv": 32},
        {"page_size": 8},
        {"head_dim": 33},
        {"head_dim": 576, "head_dim_v": 512, "seq_q": 1},
        {"mask": "additive", "pass": "backward"},
    ]
    sweeps = [{"heads": 2, "head_dim": 64, "seq_q": 64, "seq_kv": 130, **case} for case in cases]
    assert noted(verify(sweeps, forward="auto"), "forward") == {"mma"}


@NO_TOOLKIT
def test_refuses_fp32_and_other_chips(bench):
    flags = ["support", "--shape", "1,1,64,64", "--backend", "flash"]
    (fp32,) = bench(*flags, "--dtype", "fp32", device="cuda", env=environment()).results
    assert fp32["status"] == "unsupported" and "efficient takes fp32" in fp32["reason"]
    ampere = bench(*flags, device="cuda", env=environment(chip="sm_80"))
    assert "needs a Hopper GPU" in " ".join((ampere.stdout + ampere.stderr).split())
