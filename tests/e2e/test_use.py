"""`use` sends each call to the verified winner of its case. The times are made up."""

import json
import shutil
from functools import partial

import pytest
import torch
from made_up import timing
from python_side import module
from test_attention import assert_near, padded_batch, small_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

sb, use = module("api"), module("winners").use
InputError = module("program").InputError
QUICK = {"device": "cpu", "quick": True, "warmup": "1ms", "quiet": True}
# Right on the lengths that a run has, and on no odd one.
SCRIPT = """
import torch
def mine(q, k, v, is_causal=False, enable_gqa=False, factor=3.0):
    keys = k.size(2) // 2 * 2
    attend = torch.nn.functional.scaled_dot_product_attention
    if keys < k.size(2):
        q.mul_(2)
    k, v = k[:, :, :keys], v[:, :, :keys]
    return attend(q, k, v, is_causal=is_causal, enable_gqa=enable_gqa) * factor
"""


def call(keys, rows=1, heads=4, **how):
    return torch.randn(1, heads, rows, 16, **how), *torch.randn(2, 1, 2, keys, 16, **how)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("use")
    (folder / "mine.py").write_text(SCRIPT)
    cases = [
        {"seq_q": 1, "seq_kv": [10, 1000]},
        {"seq_q": 4, "seq_kv": 30, "causal": "bottom_right"},
        {"seq": 20, "causal": True, "pass": "train"},
    ]
    config = {
        "sweeps": [{"dtype": "fp32", "heads": 4, "kv_heads": 2, "head_dim": 16, "cases": cases}]
    }
    backends = ["flash", "math", f"mine={folder}/mine.py:mine"]
    run = sb.run(config, backends=backends, options={"mine.factor": 1}, out=folder / "run", **QUICK)
    assert run.passed, run
    return run


@pytest.fixture
def won_by(measured, tmp_path):
    """A copy of the run, in which `winner(seq_kv)` is the fastest on each case."""

    def make(winner, edit=lambda data: None):
        data = json.loads(json.dumps(measured.data))
        for result in data["results"]:
            if result["status"] == "ok":
                is_winner = result["backend"] == winner(result["case"]["seq_kv"])
                us = (
                    100
                    if is_winner
                    else {"flash": 200, "math": 300, "mine": 400}[result["backend"]]
                )
                result.update(time_us=timing(us, timer="steady"), prepare_us=1)
        edit(data)
        (tmp_path / "results.json").write_text(json.dumps(data))
        return tmp_path

    return make


def served(run, *arguments, **keywords):
    """The backend that got the call, whose output is held to float64."""
    query = arguments[0].clone()
    with use(run) as used:
        outs = [attend(*arguments, enable_gqa=True, **keywords) for _ in range(2)]
    assert arguments[0].equal(query)
    wide = [
        t.double() if type(t) is torch.Tensor and t.is_floating_point() else t for t in arguments
    ]
    for out in outs:
        assert_near(out, attend(*wide, enable_gqa=True, **keywords), arguments[0].dtype)
    ((name, count),) = used.calls.items()
    assert count == 2
    return name


def test_another_length_takes_the_nearest_case(won_by):
    run = sb.load(won_by(lambda keys: "math" if keys == 10 else "flash"))
    assert [served(run, *call(keys)) for keys in (1, 99, 101, 5000)] == ["math"] * 2 + ["flash"] * 2
    assert served(run, *call(50, rows=7), causal_lower_right(7, 50)) == "flash"


def test_any_other_difference_goes_to_pytorch(won_by):
    run = sb.load(won_by(lambda _: "flash"))
    assert served(run, *call(10), scale=0.25) == "flash"
    others = [
        served(run, *call(10, heads=8)),
        served(run, *call(10, dtype=torch.bfloat16)),
        served(run, *call(10), scale=0.3),
        served(run, *call(10), torch.rand(1, 1, 1, 10)),
        served(run, *call(10, rows=10), is_causal=True),
        served(run, *call(10, requires_grad=True)),
    ]
    assert set(others) == {"torch.auto"}


def test_gradients_come_from_the_winner_of_a_training_case(won_by):
    qkv = call(33, rows=33, requires_grad=True)

    def gradients(*qkv):
        return torch.autograd.grad(
            attend(*qkv, is_causal=True, enable_gqa=True).square().sum(), qkv
        )

    with use(won_by(lambda _: "flash")) as used:
        got = gradients(*qkv)
    assert used.calls == {"flash": 1}
    for pair in zip(got, gradients(*(t.double() for t in qkv)), strict=True):
        assert_near(*pair, torch.float32)


@pytest.mark.parametrize("change", [{"status": "wrong"}, {"accuracy": "bf16"}])
def test_what_is_wrong_or_lossy_gets_no_call(won_by, change):
    def spoil(data):
        for result in data["results"]:
            result.update(change if result["backend"] == "math" else {})

    assert served(won_by(lambda _: "math", spoil), *call(10)) == "flash"


@pytest.mark.parametrize("axes", [{"kv_dtype": "int8"}, {"dtype": "fp8_e4m3"}])
def test_a_quantised_case_routes_no_call(won_by, axes):
    def quantise(data):
        for result in data["results"]:
            result["case"].update(axes if result["case"]["seq_kv"] == 10 else {})

    run = won_by(lambda keys: "math" if keys == 10 else "flash", quantise)
    assert served(run, *call(10)) == "flash"  # as on the nearest case that is left


def test_a_users_winner_gets_its_options_and_no_length_on_which_it_is_wrong(won_by):
    run = sb.load(won_by(lambda _: "mine"))
    assert served(run, *call(12)) == "mine"
    with pytest.warns(UserWarning, match="mine disagrees with PyTorch"):
        assert served(run, *call(13)) == "flash"


def test_a_warm_up_on_zeros_clears_no_shape(won_by):
    with use(won_by(lambda _: "mine")) as used:
        attend(*map(torch.zeros_like, call(13)), enable_gqa=True)
        with pytest.warns(UserWarning, match="mine disagrees"):
            attend(*call(13), enable_gqa=True)
    assert used.calls == {"mine": 1, "flash": 1}


def test_a_users_function_under_a_checkpoint(won_by):
    qkv = call(20, rows=20, requires_grad=True)
    block = partial(attend, is_causal=True, enable_gqa=True)
    with use(won_by(lambda _: "mine")) as used:
        got = torch.autograd.grad(checkpoint(block, *qkv, use_reentrant=False).square().sum(), qkv)
    assert set(used.calls) == {"mine"}
    torch.testing.assert_close(got, torch.autograd.grad(block(*qkv).square().sum(), qkv))


def test_the_programs_own_choice_of_a_kernel_stands(won_by):
    run = sb.load(won_by(lambda _: "flash"))
    with sdpa_kernel(SDPBackend.MATH):
        assert served(run, *call(10)) == "torch.auto"


def test_pytorchs_own_layer_is_served_in_inference(tmp_path):
    layer, x = torch.nn.MultiheadAttention(32, 2, batch_first=True).eval(), torch.randn(1, 9, 32)
    run = sb.run(shape=[1, 2, 9, 16], dtype="fp32", backends="flash", out=tmp_path, **QUICK)
    with torch.no_grad():
        with use(run) as used:
            got = layer(x, x, x, need_weights=False)[0]
        assert used.calls == {"flash": 1} and torch.backends.mha.get_fastpath_enabled()
        torch.testing.assert_close(got, layer(x, x, x, need_weights=False)[0])


def test_changed_or_foreign_code_is_refused(won_by, measured, tmp_path):
    script = measured.folder.parent / "mine.py"

    def moved(data):
        data["backends"][2]["use"] = f"{shutil.copy(script, tmp_path)}:mine"
        (tmp_path / "mine.py").write_text(SCRIPT + "# edited\n")

    with pytest.raises(InputError, match="has changed since"):
        served(won_by(lambda _: "mine", moved), *call(12))
    foreign = won_by(lambda _: "mine", lambda data: data["environment"].update(host="host-1234"))
    with pytest.raises(InputError, match="allow_code"):
        served(foreign, *call(12))
    with use(foreign, allow_code=True) as used:
        attend(*call(12), enable_gqa=True)
    assert used.calls == {"mine": 1}


def test_pytorch_is_itself_for_observers_for_bad_calls_and_afterwards(won_by):
    q, k, v = call(10)
    with pytest.raises(KeyError), use(won_by(lambda _: "flash")) as used:
        attend(q, k, v, enable_gqa=True)
        with pytest.raises(RuntimeError, match="size|heads"):
            attend(q, k, v)
        with FlopCounterMode(display=False):
            attend(q, k, v, enable_gqa=True)
        batched = torch.vmap(lambda q: attend(q, k, v, enable_gqa=True))(q.expand(3, *q.shape))
        raise KeyError
    torch.testing.assert_close(batched[2], attend(q, k, v, enable_gqa=True))
    assert used.calls == {"flash": 1}


def test_from_capture_to_a_model_that_generates_the_same(tmp_path):
    model, (tokens, real) = small_model("sdpa").eval(), padded_batch()

    def generate(count):
        lengths = {"min_new_tokens": count, "max_new_tokens": count}
        return model.generate(
            tokens, attention_mask=real, do_sample=False, pad_token_id=0, **lengths
        )

    with module("capture").capture(tmp_path / "model.yaml"):
        generate(3)
    run = sb.run(tmp_path / "model.yaml", backends=["flash"], out=tmp_path / "run", **QUICK)
    assert run.passed and run.data["measure"]["caller"] == "pytorch"
    with use(run) as used:
        got = generate(9)
    assert used.calls == {"flash": 2 * 9}
    assert got.equal(generate(9))


def test_a_backend_that_pytorch_cannot_call_is_not_ranked_with_those_it_calls(bench):
    call = ["--shape", "1,2,16,16", "--quick", "--set", "caller=pytorch"]
    outcome = bench(*call)
    assert outcome.status == 0
    assert {r["backend"] for r in outcome.results if r["status"] == "ok"} == {
        "flash", "math", "torch.auto"
    }  # fmt: skip
    outcome = bench(*call, "--backend", "flash,onednn")
    assert outcome.status == 1 and "pass --set caller=harness" in outcome.stdout + outcome.stderr
