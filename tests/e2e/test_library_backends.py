"""The backends that are built on libraries. The CUDA ones run on the mock GPU, with stand-ins."""

import json

import pytest
from conftest import execute
from cuda_kernels import NO_TOOLKIT, never_run, supported
from mock_host import MOCK

CUDNN = MOCK / "cudnn_on_math.so"


@pytest.fixture
def verify(bench):
    """Verifies sweeps on one CPU backend. No result may be wrong."""

    def run(use, *sweeps, **options):
        if use == "onednn" and execute("backends", "--backend", use).status != 0:
            pytest.skip("built without oneDNN")
        named = [{"name": f"sweep{index}", **sweep} for index, sweep in enumerate(sweeps)]
        backend = {"name": "tested", "use": use, "options": options}
        config = json.dumps({"backends": [backend], "sweeps": named})
        outcome = bench("support", "--allow-code", config=config)
        assert outcome.faults() == []
        return outcome.results

    return run


@pytest.fixture
def verify_cuda(bench, tmp_path):
    """The same on the mock GPU, whose log of kernels is tmp_path/log."""

    def run(use, *sweeps, chip="sm_90", **options):
        mock = {"chip": chip, "kernels": tmp_path / "log"}
        outcome = supported(bench, "mock", use, sweeps, mock=mock, **options)
        assert outcome.faults() == []
        return outcome.results

    return run


def refusals(results):
    return {result["reason"] for result in results if result["status"] != "ok"}


def random(count, seed, **axes):
    return {"random": {"count": count, "seed": seed}, **axes}


def test_cpu_math_takes_every_case(verify):
    assert refusals(verify("math", random(100, 1))) == set()
    assert refusals(verify("math", {"random": {"count": 60, "seed": 3, "variants": True}})) == set()


@NO_TOOLKIT
@pytest.mark.parametrize(("chip", "slab"), [("sm_90", 2**27), ("sm_90", 5000), ("sm_75", 9000)])
def test_cuda_math_takes_every_case(verify_cuda, tmp_path, chip, slab):
    long_rows = {"heads": 2, "seq_q": 3, "seq_kv": 9000, "head_dim": 8, "pass": "train"}
    results = verify_cuda("math", random(25, slab), long_rows, chip=chip, slab_elements=slab)
    assert refusals(results) == set()
    assert never_run(tmp_path / "log", "math") == set()


@NO_TOOLKIT
def test_cuda_math_names_a_bad_option(bench):
    outcome = supported(bench, "mock", "math", [{"shape": [1, 1, 8, 8]}], slab_elements="many")
    assert "from 1 to 2^30, not 'many'" in outcome.results[0]["reason"]


@NO_TOOLKIT
def test_cudnn_is_given_the_same_problem(verify_cuda, tmp_path):
    shape = {"dtype": "fp16", "batch": 2, "heads": 2, "kv_heads": 1, "head_dim": 16}
    masks = {"seq_q": [1, 9], "seq_kv": [37, 40], "mask": ["none", "bool", "additive", "padding"]}
    bands = [{"causal": [False, True]}, {"causal": "bottom_right", "window": ["none", 11]}]
    others = [
        {"seq_q": 9, "seq_kv": [5, 1100], "mask": ["none", "bool"], "pass": "train"},
        {"seq_q": [1, 9], "seq_kv": 37, "dropout": 0.25, "window": 11, "pass": "train"},
        {"lengths": [[9, 12], [1, 37]], "mask": ["none", "padding"], "page_size": ["none", 4]},
    ]
    shifted = {**shape, "causal": "bottom_right", "cases": others}
    fp8 = {**shape, "dtype": "fp8_e4m3", "kv_scale": "tensor", "seq": 9}
    assert refusals(verify_cuda(CUDNN, {**shape, **masks, "cases": bands}, shifted, fp8)) == set()
    assert never_run(tmp_path / "log", "cudnn") == set()


@NO_TOOLKIT
def test_cudnn_refuses_what_it_cannot_do(verify_cuda):
    cases = [{"dtype": "fp32"}, {"head_dim": 12}, {"scale": [0, -1]}, {"page_size": 3}]
    results = verify_cuda(CUDNN, {"heads": 1, "seq": 8, "head_dim": 8, "cases": cases})
    assert [result["status"] for result in results] == ["unsupported"] * 5
    assert len(refusals(results)) == 4


def test_onednn_is_right_or_refuses(verify):
    results = verify("onednn", random(100, 2, **{"pass": "forward"}))
    assert sum(result["status"] == "ok" for result in results) >= 20


def test_onednn_gets_the_rules_on_keys_as_a_mask_and_says_so(verify):
    rules = [
        {"window_left": 5, "window_right": 0},
        {"attention_chunk": 8, "prefix": 3, "causal": "bottom_right"},
        {"alibi": True},
        {"topk": 8, "topk_block": 4},
    ]
    shape = {"dtype": "fp32", "batch": 2, "heads": 4, "kv_heads": 2, "head_dim": 16, "seq_kv": 37}
    results = verify("onednn", {**shape, "seq_q": 20, "mask": ["none", "bool"], "cases": rules})
    assert refusals(results) == set()
    marks = {"window_left, window_right", "attention_chunk, prefix", "alibi", "topk"}
    assert {result["notes"]["as_mask"] for result in results} == marks


def test_onednn_drops_each_key_on_its_own(verify):
    sweep = {"dtype": "fp32", "shape": [2, 4, 48, 48], "kv_heads": [4, 2], "dropout": [0.1, 0.5]}
    assert refusals(verify("onednn", sweep)) == set()


@pytest.mark.parametrize("form", ["bias", "select", "folded_bias", "folded_select"])
def test_each_form_of_onednn(verify, form):
    mask = {"kind": "bool", "shape": [2, 4, 33, 33]}
    sweep = {"dtype": "fp32", "shape": [2, 4, 33, 16], "kv_heads": 2, "mask": mask}
    assert verify("onednn", sweep, form=form)[0]["notes"]["form"] == form


def test_onednn_is_given_no_mask_with_gaps_between_its_rows(verify):
    sweep = {"dtype": "fp32", "shape": [2, 2, 33, 16], "mask": "document", "layout": "far"}
    assert refusals(verify("onednn", {**sweep, "softcap": 2}, form="select")) == set()


def test_onednn_names_a_bad_form(verify):
    results = verify("onednn", {"shape": [1, 1, 8, 8]}, form="fast")
    assert "one of bias, select, folded_bias, folded_select; not 'fast'" in results[0]["reason"]
