"""Quantised cases on users' functions, PyTorch's backends and ONNX Runtime."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from functions import quantised_forms as forms
from python_side import Host, module, problem_of

FORMS = Path(forms.__file__)
RAGGED = "lengths: [[3, 40], [2, 21]], unused_slots: nan"
CACHES = {
    "dense": "seq_q: 3, seq_kv: 40, layout: mixed",
    "ragged": f"{RAGGED}, layout: bshd",
    "paged": f"{RAGGED}, page_size: 16",
    "topk": "seq_q: 2, seq_kv: 40, topk: 6, page_size: 16",
}
FORMATS = """[
    {kv_dtype: int8},
    {kv_dtype: int4, kv_scale: block32, dtype: fp32},
    {kv_dtype: fp8_e4m3, kv_scale: head, dtype: fp16},
    {kv_dtype: fp8_e5m2},
    {dtype: fp8_e4m3}]"""
TAKES = {"scaled": CACHES, "torch.flash": CACHES, "paged": {"paged"}, "packed": {"dense", "ragged"}}
SIZES = "batch: 2, heads: 4, kv_heads: 2, head_dim: 64"
Role, KvScale = module("bridge.abi").Role, module("bridge.abi").KvScale


def test_each_kind_of_scale_reaches_each_form_of_a_cache(bench):
    own = (f"{{name: {name}, use: '{FORMS}:{name}'}}" for name in TAKES if name != "torch.flash")
    sweeps = (f"{{name: {name}, {axes}, cases: {FORMATS}}}" for name, axes in CACHES.items())
    config = f"""
backends: [torch.flash, {", ".join(own)}]
defaults: {{{SIZES}}}
sweeps: [{", ".join(sweeps)}]"""
    results = bench("support", "--allow-code", "--threads", 1, config=config).results
    assert len(results) == 80
    for result in results:
        backend, notes = result["backend"], result.get("notes", {})
        assert result["status"] == ("ok" if result["sweep"] in TAKES[backend] else "unsupported")
        assert ("dequantised" in notes) == (backend == "torch.flash"), result
        if (backend, result["sweep"]) == ("torch.flash", "topk"):
            assert "gathered in the call" in notes["form"]


def test_onnx_runtime_takes_its_own_formats_and_says_why_not_others(bench):
    refusals = {
        "token": "no scale per token or block",
        "fp8": "no kernel for fp8_e4m3 on the CPU",
        "bf16": "lacks a kernel in bf16",
    }
    config = f"""
backends: [onnxruntime]
defaults: {{{SIZES}, dtype: fp32, causal: bottom_right, kv_dtype: int8, kv_scale: head}}
sweeps:
  - {{seq_q: 1, seq_kv: 40, kv_dtype: [int8, int4], kv_scale: [tensor, head]}}
  - {{lengths: ["1x40,1x7", "9x9,30x30"], unused_slots: nan, dtype: fp16}}
  - {{batch: 1, seq_q: 3, seq_kv: 40, kv_dtype: [int8, int4], layout: [bhsd, bshd], window: 9}}
  - {{name: token, seq: 8, kv_scale: token}}
  - {{name: fp8, seq: 8, kv_dtype: fp8_e4m3}}
  - {{name: bf16, seq: 8, dtype: bf16}}"""
    results = bench("support", "--threads", 1, config=config).results
    assert [result["status"] for result in results] == ["ok"] * 10 + ["unsupported"] * 3
    assert all(refusals[result["sweep"]] in result["reason"] for result in results[10:])
    assert all("accuracy" not in result for result in results)


def test_the_keys_that_onnx_runtime_appends_on_a_gpu_are_pytorchs_e4m3():
    values = module("backends.peers.onnx_quantised")._values_of_bytes("fp8_e4m3")[:, 0]
    wanted = torch.arange(256).byte().view(torch.float8_e4m3fn).float()
    assert torch.from_numpy(values)[wanted.isfinite()].equal(wanted[wanted.isfinite()])


class Fp8Case:
    """Q, K and V in fp8, each with a scale per batch entry and key head."""

    def __init__(self):
        random = torch.Generator().manual_seed(1)
        shapes = (2, 4, 1, 16), (2, 2, 9, 16), (2, 2, 9, 16)
        self.codes = [torch.randn(s, generator=random).to(torch.float8_e4m3fn) for s in shapes]
        q, k, v = torch.rand(3, 2, 2, 1, 1, generator=random) + 0.25
        self.scales = [q.repeat_interleave(2, 1), k, v]
        self.out = torch.empty(shapes[0], dtype=torch.bfloat16)
        plain, view = problem_of(*self.codes, self.out), module("bridge.dlpack").View
        roles = Role.Q_SCALE, Role.K_SCALE, Role.V_SCALE
        self.capsules = dict(zip(roles, (x.__dlpack__() for x in self.scales), strict=True))
        views = {role: view.of_capsule(capsule) for role, capsule in self.capsules.items()}
        self.problem = replace(plain, tensors=plain.tensors | views, kv_scale=KvScale.HEAD)

    def assert_right_after_a_change(self, backend):
        """Nothing may have been dequantised beforehand."""
        backend.accept(self.problem)
        plan = backend.prepare(self.problem)
        self.codes[1].view(torch.uint8).bitwise_xor_(128)
        self.scales[2].mul_(2)
        plan.run(module("bridge.abi").SdpaCall())
        wanted = forms.plain(*map(forms.values_of, self.codes, self.scales), enable_gqa=True)
        out = torch.from_dlpack(plan.output(Role.OUT))
        torch.testing.assert_close(out, wanted.bfloat16(), atol=0.02, rtol=0.01)
        return backend.host.notes.get("dequantised", "").partition(" to bf16, inside")[0]


@pytest.fixture
def case():
    threads = torch.get_num_threads()
    with torch.enable_grad():  # a backend changes both
        yield Fp8Case()
    torch.set_num_threads(threads)


def backend_of(function, **options):
    modules = SimpleNamespace(new_files=list)
    return module("backends.pytorch.function").Function("f", function, modules, Host(**options))


def only_kv(q, k, v, k_scale, v_scale, **keywords):
    return forms.scaled(q, k, v, None, k_scale, v_scale, **keywords)


def namesakes(q, k, v, q_scale=0.5, k_scale="auto", v_scale=None, enable_gqa=False):
    assert (q_scale, k_scale, v_scale) == (0.5, "auto", 3)
    return forms.plain(q, k, v, enable_gqa=enable_gqa)


@pytest.mark.parametrize(
    ("function", "options", "dequantised"),
    [
        (forms.scaled, {}, ""),
        (forms.bshd, {}, ""),
        (forms.descaled, {}, ""),
        (only_kv, {}, "Q"),
        (forms.only_k, {}, "Q and V"),
        (forms.plain, {}, "Q, K and V"),  # with **others
        (namesakes, {"v_scale": "3"}, "Q, K and V"),
    ],
)
def test_an_operand_is_dequantised_unless_its_scale_is_named(case, function, options, dequantised):
    assert case.assert_right_after_a_change(backend_of(function, **options)) == dequantised


def test_a_scale_without_a_default_is_none_where_nothing_is_quantised(case):
    q = torch.randn(1, 1, 4, 8)
    plan = backend_of(only_kv).prepare(problem_of(q, q, q))
    assert plan.call.keywords == {"k_scale": None, "v_scale": None}


@pytest.mark.parametrize("form", ["unfolded", "folded"])
def test_pytorch_dequantises_inside_the_call(case, form):
    backend = module("backends.loader").load("torch.auto")(Host(form=form))
    assert case.assert_right_after_a_change(backend) == "Q, K and V"
    assert ("folded" in backend.host.notes) == (form == "folded")


@pytest.mark.parametrize("way", ["cpu", "gpu", "compiled"])
@pytest.mark.parametrize("codes", forms.CODES, ids=str)
def test_each_way_to_dequantise_multiplies_in_fp32_and_rounds_once(monkeypatch, way, codes):
    every = torch.arange(256).byte().view(codes).view(1, 1, 4, 64)
    blocks = 4 if codes == torch.uint8 else 2
    scale = torch.rand(1, 1, 4, blocks, generator=torch.Generator().manual_seed(2))
    monkeypatch.setattr(torch.Tensor, "is_cpu", way == "cpu", raising=False)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: way == "compiled")
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        got = module("backends.pytorch.dequantising").dequantise(every, scale, dtype)
        wanted = forms.values_of(every, scale).float().to(dtype)
        torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)
