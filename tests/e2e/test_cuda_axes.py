"""Window sides, chunks, a prefix, ALiBi and top-k on the CUDA backends, under the verifier."""

import json
from functools import partial

import pytest
from cuda_kernels import NO_TOOLKIT, environment, on_both, supported, verified
from mock_host import MOCK

# Each has its edges off every tile's border. The gap after a prefix is several steps wide.
RANGES = [
    {"window_left": 37, "window_right": 5},
    {"window_left": 0},
    {"window_right": 0, "prefix": 3},
    {"attention_chunk": 45},
    {"attention_chunk": 45, "causal": True},
    {"prefix": 70, "causal": True},
]
GAPS = [
    {"prefix": 5, "causal": "bottom_right", "window": 20},
    {"prefix": 131, "attention_chunk": 45, "window_right": 9},
]
ALIBI = [
    {"alibi": True},
    {"alibi": True, "causal": "bottom_right", "softcap": 3, "mask": "bool", "sinks": True},
]
STREAMING = {"prefix": 5, "causal": "bottom_right", "window": 20, "alibi": True}
# With more queries than keys, the first or the last rows see the prefix alone, or nothing.
OVERHANGS = [
    {"seq_q": 200, "seq_kv": 70, "attention_chunk": 9, "window_right": 3},
    {"seq_q": 200, "seq_kv": 70, "causal": True, "window": 3, "prefix": 2},
]
LENGTHS = [[70, 450], [1, 300], [0, 9], [40, 3], [5, 0]]


@pytest.fixture
def verify(bench, place):
    return partial(verified, bench, place, mock={"multiprocessors": 2})


def cases(shape, *lists):
    """Lengths stand in for the shape's own."""
    heads = {key: value for key, value in shape.items() if not key.startswith("seq")}
    return [{**(heads if "lengths" in one else shape), **one} for some in lists for one in some]


def noted(outcome, key):
    return [result["notes"].get(key) for result in outcome.results]


GROUPED = {"heads": 3, "kv_heads": 1, "head_dim": 24, "seq_q": 30, "seq_kv": 450}
CACHES = [{**STREAMING, "lengths": LENGTHS, "page_size": ["none", 6, 16], "dtype": "fp16"}]


@on_both
@pytest.mark.parametrize(("kernel", "splits"), [("long", 1), ("long", 3), ("short", 3)])
def test_efficient_tiles(verify, kernel, splits):
    sweeps = cases(
        GROUPED, RANGES, GAPS, ALIBI, OVERHANGS, CACHES, [{**STREAMING, "dtype": "fp32"}]
    )
    outcome = verify("efficient", sweeps, kernel=kernel, splits=splits)
    assert all(note.startswith(kernel) for note in noted(outcome, "forward"))


@on_both
def test_efficient_unrolls_what_has_one_range_a_row(verify):
    shape = {**GROUPED, "head_dim": 64, "seq_q": 50, "seq_kv": 200}
    outcome = verify("efficient", cases(shape, RANGES, OVERHANGS[:1]), kernel="unrolled")
    assert all(note.startswith("unrolled") for note in noted(outcome, "forward"))


@on_both
def test_efficient_small_decode_and_scanned(verify):
    small = [{"prefix": 5, "attention_chunk": 7, "seq_kv": [20, 64]}, STREAMING]
    outcome = verify("efficient", cases({**GROUPED, "seq_kv": 50}, small, RANGES[:1], ALIBI))
    assert set(noted(outcome, "forward")) == {"small"}
    decode = {**GROUPED, **STREAMING, "seq_q": 1, "seq_kv": 3000, "window": 1100}
    masks = [{"mask": "document"}, {"mask": "additive", "mask_pattern": "hidden_prefix"}]
    scanned = cases({**decode, "heads": 1, "seq_q": 70, "seq_kv": 1100, "window": 99}, masks)
    scanned.append({**scanned[0], "mask": "bool", "mask_density": 0.02, "prefix": 150})
    notes = noted(verify("efficient", [decode, *scanned]), "forward")
    assert " splits " in notes[0] and all(note.startswith("mask scan") for note in notes[1:])


@on_both
def test_efficient_gradients(verify, place):
    shape = {**GROUPED, "pass": "train", "seq_q": 20, "seq_kv": 250}
    others = [{**STREAMING, "lengths": LENGTHS[1:]}, {**STREAMING, "dtype": "fp32", "dropout": 0.2}]
    # Tall tiles need two blocks for each multiprocessor.
    tall = {"batch": 1 if place == "mock" else 200, "pass": "train", "heads": 2, "seq": 139}
    sweeps = cases(shape, RANGES, GAPS, ALIBI, OVERHANGS, others)
    verify("efficient", sweeps + cases({**tall, "head_dim": 24}, RANGES[::3], GAPS[:1]))


HOPPER = {"heads": 2, "kv_heads": 1, "head_dim": 64, "seq_q": 70, "seq_kv": 550, "pass": "train"}


@on_both
def test_plain_hopper_kernels_take_one_range_a_row(verify):
    ragged = [{"lengths": LENGTHS, "window_left": 140, "attention_chunk": 200}]
    for variant, backward, sweeps in [
        ("d64v64m128n128s3", "d64s2", cases(HOPPER, RANGES, OVERHANGS[:1], ragged)),
        ("d128v128m128n128s2", "d128s3", cases({**HOPPER, "head_dim": 128}, RANGES[::3])),
    ]:
        outcome = verify("flash", sweeps, forward=variant)
        assert set(noted(outcome, "backward")) == {backward}


@on_both
def test_general_hopper_kernels_take_alibi_and_a_gap(verify):
    forward = {**STREAMING, "pass": "forward"}
    others = [
        {**STREAMING, "head_dim": [128, 256], "dtype": "fp16"},
        {**STREAMING, "lengths": LENGTHS, "dropout": 0.2},
        {**forward, "page_size": 16},
        {**forward, "mask": "additive"},
        {**forward, "scale": [0, 1e-20, -0.2]},
        {**forward, "seq_kv": 4500, "mask": "bool"},  # more than one scan of the mask's flags
    ]
    sweeps = cases(HOPPER, GAPS, ALIBI, OVERHANGS[1:], others)
    outcome = verify("flash", sweeps, forward="wgmma")
    assert all(note.endswith("general") for note in noted(outcome, "forward"))


# The interpreter's clock counts instructions.
@NO_TOOLKIT
@pytest.mark.parametrize("backend", ["efficient", "flash"])
def test_a_longer_gap_costs_no_more_instructions(bench, backend):
    sweep = {"name": "gap", "heads": 1, "head_dim": 64, "seq_q": 64, "seq_kv": [512, 8192]}
    options = {"forward": "wgmma"} if backend == "flash" else {}
    config = {
        "backends": [{"name": "tested", "use": backend, "options": options}],
        "sweeps": [{**sweep, **GAPS[0]}],
    }
    env = environment(multiprocessors=1)
    outcome = bench("--quick", config=json.dumps(config), device="cuda", env=env)
    assert outcome.status == 0, outcome.stderr
    near, far = (result["time_us"]["median"] for result in outcome.results)
    assert far < 1.5 * near


@on_both
@pytest.mark.parametrize("slab", [2**27, 4000])
def test_math(verify, slab):
    shape = {"heads": 3, "kv_heads": 1, "head_dim": 8, "seq_q": 9, "seq_kv": 200}
    chosen = [
        {"topk": 24, "topk_block": [1, 8], "causal": "bottom_right", "pass": "train"},
        {"topk": 40, "seq_q": 2, "seq_kv": 4300, "head_dim": 2, "heads": 1, "pass": "train"},
        {"topk": 40, "mask": "bool", "dropout": 0.2, "pass": "train"},
        {**STREAMING, "topk": 16, "topk_block": 4, "lengths": [[9, 90], [1, 7]], "page_size": 4},
    ]
    sweeps = cases({**shape, "pass": "train"}, RANGES[::3], GAPS, ALIBI) + cases(shape, chosen)
    verify("math", sweeps, slab_elements=slab)


@on_both
def test_fused_backends_refuse_topk(bench, place):
    sweep = {"shape": [1, 1, 70, 64], "topk": 8}
    (result,) = supported(bench, place, "efficient", [sweep]).results
    assert result["status"] == "unsupported" and "topk" in result["reason"]


@on_both
@pytest.mark.parametrize("backend", ["math", "efficient"])
def test_random_cases(bench, place, backend):
    sweep = {"random": {"count": 6 if place == "mock" else 300, "seed": 19, "variants": True}}
    outcome = supported(bench, place, backend, [sweep], mock={"multiprocessors": 2})
    for result in outcome.results:
        refused = backend == "efficient" and "topk" in result["case"]
        assert result["status"] == "ok" or (refused and result["status"] == "unsupported"), result


# On the mock, `math` stands in for the library.
CUDNN = {"mock": MOCK / "cudnn_on_math.so", "gpu": "cudnn"}
SQUARE = {"seq_q": 40, "seq_kv": 40}
FORMS = [
    ({"window_left": 7, "window_right": 2, "pass": "train"}, None),
    ({"window_left": 0, "lengths": [[9, 12], [1, 37]]}, None),
    ({"window_right": 2, "softcap": 3}, None),
    ({**SQUARE, "window_left": 7, "window_right": 2, "mask": "padding"}, None),
    ({"window_left": 7, "window_right": 2, "mask": "bool"}, "window_left, window_right"),
    ({"attention_chunk": 6, "causal": True, "pass": "train"}, "attention_chunk"),
    ({"attention_chunk": 6, "causal": "bottom_right"}, "causal, attention_chunk"),
    ({"prefix": 4, "causal": True}, "causal, prefix"),
    ({**STREAMING, "lengths": [[9, 12], [2, 37]]}, "causal, window, prefix, alibi"),
    ({"alibi": True, "causal": True, "window": 5, "pass": "train", "seq_kv": 128}, None),
    ({"alibi": True, "causal": True, "window": 5, "pass": "train"}, "alibi"),
    ({"alibi": True, "causal": True, "softcap": 3}, None),
    ({"alibi": True, "causal": True, "attention_chunk": 6, "mask": "padding"}, "attention_chunk"),
    ({"alibi": True, "pass": "train"}, "alibi"),
    ({"alibi": True, "mask": "additive"}, "alibi"),
    ({"seq_q": 1, "attention_chunk": 16, "window_left": 30}, None),
    ({"seq_q": 1, "causal": "bottom_right", "window": 11, "alibi": True}, "alibi"),
    ({"seq_q": 1, **STREAMING, "alibi": False}, "causal, window, prefix"),
]


@on_both
def test_cudnn_gets_its_own_form_or_a_bias_that_is_noted(verify, place):
    shape = {"dtype": "fp16", "heads": 6, "kv_heads": 2, "head_dim": 16, "seq_q": 9, "seq_kv": 40}
    outcome = verify(CUDNN[place], cases(shape, [case for case, _ in FORMS]))
    assert noted(outcome, "as_mask") == [axes for _, axes in FORMS]


@NO_TOOLKIT
def test_cudnn_refuses_a_bias_that_the_gpu_cannot_hold(bench):
    sweep = {"shape": [1, 1, 2**17, 8], "alibi": True, "window_left": 1, "window_right": 1}
    (result,) = supported(bench, "mock", CUDNN["mock"], [sweep]).results
    assert result["status"] == "unsupported"
    assert "a bias for alibi, of 65536 MiB" in result["reason"]
