"""The adapters of vendors' libraries, against stand-ins that have the real signatures."""

import importlib
import json

import pytest
import torch
from axis_sweeps import AXES, AXIS_SWEEPS, MASK_MOD, WINDOWS, assert_forms
from python_side import STAND_INS, Host, module, problem_of

RECORDED = json.loads((STAND_INS / "signatures.json").read_text())
GPU_LIBRARIES = ["flash_attn2", "flash_attn3", "flash_attn4", "flashinfer"]
SWEEPS = """
defaults: {dtype: bf16, heads: 4, kv_heads: 2, head_dim: 64, causal: bottom_right}
sweeps:
  - {name: prefill, batch: 2, seq: 70, window: [none, 7], layout: [bhsd, bshd]}
  - {name: decode, batch: 2, seq_q: [1, 4], seq_kv: 50, window: [none, 7]}
  - {name: ragged, lengths: "1x300,20x20,5x33", window: [none, 7], softcap: [none, 2]}
  - {name: ragged-prefill, lengths: "70x70,5x5"}
  - {name: paged, lengths: "1x300,1x512", page_size: 256}
  - {name: paged-chunks, lengths: "3x257,9x9", page_size: 256}
  - {name: small-pages, batch: 2, seq_q: 1, seq_kv: 40, page_size: 16}
  - {name: sinks, sinks: true, lengths: "1x40,9x9", window: [none, 7], page_size: [none, 16]}
  - {name: train, pass: train, seq: 20}
  - {name: ragged-train, pass: train, lengths: "20x20,5x33"}
  - {name: dropout, seq: 64, dropout: 0.2}
  - {name: mask, seq: 20, mask: [bool, additive]}
  - {name: top-left, seq_q: 5, seq_kv: 20, causal: top_left}
  - {name: fp32, dtype: fp32, seq: 20}
  - {name: odd-dim, seq: 20, head_dim: 264}
"""
DENSE, RAGGED, CACHED = "flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"
FLASH = {"prefill": DENSE, "train": DENSE, "ragged-prefill": RAGGED, "ragged-train": RAGGED}
CACHES = ("decode", "ragged", "paged", "paged-chunks", "small-pages")
# The form of each sweep that a backend takes. It refuses the others.
FORMS = {
    "flash_attn2": FLASH
    | {"decode": CACHED, "paged": CACHED, "ragged": RAGGED, "paged-chunks": RAGGED}
    | {"dropout": DENSE},
    "flash_attn3": FLASH | dict.fromkeys(CACHES, f"{CACHED}, scheduler_metadata"),
    "flash_attn4": FLASH | dict.fromkeys((*CACHES, "sinks"), RAGGED) | {"decode": DENSE},
    "flashinfer": {
        "prefill": "BatchPrefillWithRaggedKVCacheWrapper, backend auto",
        "ragged-prefill": "BatchPrefillWithRaggedKVCacheWrapper, backend auto",
        "decode": "BatchPrefillWithRaggedKVCacheWrapper, backend fa2",
        "ragged": "BatchPrefillWithRaggedKVCacheWrapper, backend fa2",
        "paged": "BatchDecodeWithPagedKVCacheWrapper, backend auto",
        "small-pages": "BatchDecodeWithPagedKVCacheWrapper, backend auto",
        "paged-chunks": "BatchPrefillWithPagedKVCacheWrapper, backend fa2",
        "sinks": "BatchAttentionWithAttentionSinkWrapper, backend fa2",
    },
    "ttnn": dict.fromkeys(("prefill", "decode", "mask", "top-left")),
}
# Of AXIS_SWEEPS: those that a backend takes without a mask, and those that it refuses.
AXIS_FORMS = {
    "flash_attn2": (WINDOWS | {"alibi", "topk-decode"}, {"chunk", "prefix", "topk", "mask_mod"}),
    "flash_attn3": (WINDOWS | {"chunk", "topk", "topk-decode"}, {"prefix", "alibi", "mask_mod"}),
    "flash_attn4": (WINDOWS | {"topk", "topk-decode"}, {"chunk", "prefix", "alibi", "mask_mod"}),
    "flashinfer": ({"left", "topk-decode"}, {"alibi"}),
    "ttnn": ({"sides"}, {"alibi"}),
}
# A sweep's name starts with its format.
QUANTISED_SWEEPS = """
  - {name: fp8, dtype: fp8_e4m3, cases: [{seq: 70}, {lengths: "9x9,5x5", kv_scale: tensor},
     {seq_q: 1, seq_kv: 50, page_size: 16, window: 7}, {seq_q: 2, seq_kv: 50, topk: 8}]}
  - {name: fp8-by-entry, dtype: fp8_e4m3, cases: [{batch: 2, seq: 20},
     {lengths: "1x40,3x9", page_size: 16}, {lengths: "1x40,3x29", topk: 8}]}
  - {name: fp8-softcap, dtype: fp8_e4m3, seq: 20, softcap: 2}
  - {name: cache, batch: 2, seq_q: [1, 70], seq_kv: 80, cases: [{kv_dtype: fp8_e4m3},
     {kv_dtype: fp8_e5m2, dtype: fp16, page_size: 16, prefix: 3, window: 9}]}
  - {name: cache-tables, batch: 2, seq_kv: 50, kv_dtype: fp8_e4m3, kv_scale: [head, token],
     cases: [{seq_q: 1, kv_heads: 4}, {seq_q: 3, page_size: 16}, {seq_q: 1, topk: 8}]}
  - {name: cache-latent, shape: [2, 4, 1, 576], kv_heads: 1, head_dim_v: 512, seq_kv: 30,
     kv_dtype: fp8_e4m3}
  - {name: cache-other, seq: 9, cases: [{kv_dtype: int8},
     {kv_dtype: fp8_e4m3, kv_scale: block32}, {kv_dtype: fp8_e4m3, sinks: true}]}
"""
QUANTISED = {
    "flash_attn3": {"fp8", "fp8-by-entry", "fp8-softcap"},
    "flashinfer": {"fp8", "cache", "cache-tables", "cache-latent"},
}
NEWEST_ONLY = {"cache-tables", "cache-latent"}


def assert_quantised(results, is_newest):
    """Only kernels on Q in fp8 round their weights, and none is given dequantised tensors."""
    for result in results:
        sweep = result["sweep"]
        taken = QUANTISED.get(result["backend"], set()) - (set() if is_newest else NEWEST_ONLY)
        assert result["status"] == ("ok" if sweep in taken else "unsupported"), result
        assert "dequantised" not in result.get("notes", {})
        if sweep in taken:
            assert result.get("accuracy") == ("fp8" if sweep.startswith("fp8") else None), result


def install(folder, releases):
    for release in releases:
        name, version = release.split("==")
        metadata = folder / f"{name.replace('-', '_')}-{version}.dist-info/METADATA"
        metadata.parent.mkdir()
        metadata.write_text(f"Name: {name}\nVersion: {version}\n")
    return {"PYTHONPATH": f"{STAND_INS}:{folder}"}


def installed(folder, place=-1):
    """The stand-ins, as the newest releases that were recorded, or at place 0 as the least."""
    env = install(
        folder, [list(RECORDED[b])[place] for b in ("flash_attn2", "flash_attn4", "ttnn")]
    )
    return env | {"STAND_IN_RELEASE": "least" if place == 0 else "newest"}


def config_of(backends, sweeps):
    on_cpu = [b if b == "ttnn" else f"{{use: {b}, options: {{device: cpu}}}}" for b in backends]
    return f"backends: [{', '.join(on_cpu)}]\n{sweeps}"


@pytest.fixture
def adapter(tmp_path, monkeypatch):
    """Makes a backend in this process, on a GPU of some capability."""
    for folder in installed(tmp_path)["PYTHONPATH"].split(":"):
        monkeypatch.syspath_prepend(folder)

    def make(name, capability=None):
        monkeypatch.setattr(module("backends.pytorch.devices"), "capability", lambda _: capability)
        return module("backends.loader").load(name)(Host(device="cpu"))

    threads = torch.get_num_threads()
    with torch.enable_grad():  # a backend changes both
        yield make
    torch.set_num_threads(threads)


@pytest.mark.parametrize("place", [0, -1], ids=["least", "newest"])
def test_each_adapter_is_right_in_its_best_form_or_refuses(bench, tmp_path, place):
    backends = [name for name in FORMS if place or len(RECORDED[name]) > 1]
    (tmp_path / "mods.py").write_text(MASK_MOD)
    config = config_of(backends, SWEEPS + AXIS_SWEEPS + QUANTISED_SWEEPS)
    env = installed(tmp_path, place)
    outcome = bench("support", "--allow-code", "--threads", 1, config=config, env=env)
    assert len(outcome.results) == len(backends) * (28 + len(AXES) + 22), outcome.stderr
    quantised = [r for r in outcome.results if r["sweep"].startswith(("fp8", "cache"))]
    assert_quantised(quantised, is_newest=place == -1)
    for backend in backends:
        assert_forms(outcome, backend, *AXIS_FORMS[backend])
    for result in (r for r in outcome.results if r["sweep"] not in AXES and r not in quantised):
        forms, notes = FORMS[result["backend"]], result.get("notes", {})
        assert result["status"] == ("ok" if result["sweep"] in forms else "unsupported"), result
        assert "padded" not in notes
        if result["status"] == "ok":
            assert notes.get("form") == forms[result["sweep"]], result


def test_a_stand_in_takes_only_what_the_library_takes(adapter):
    attend, q = importlib.import_module("flash_attn").flash_attn_func, torch.ones(1, 2, 1, 8).half()
    assert attend(q, q, q, 0.0, 1.0).equal(q)
    with pytest.raises(TypeError, match="num_splits"):
        attend(q, q, q, softmax_scale=1.0, num_splits=0)
    with pytest.raises(AssertionError, match="deterministic"):
        attend(q, q, q, softmax_scale=1.0, deterministic=True)


@pytest.mark.parametrize("name", ["flash_attn2", "flash_attn4", "flashinfer", "ttnn"])
def test_the_least_version_is_the_one_that_was_recorded(name):
    catalog, release = module("backends.catalog"), next(iter(RECORDED[name]))
    library = catalog.LIBRARIES[catalog.BACKENDS[name].libraries[0]]
    assert release.startswith(f"{library.package}=={library.least}")


def test_an_old_library_is_refused_by_name(bench, tmp_path):
    config = config_of(["flash_attn2"], "sweeps: [{shape: [1, 1, 8, 8]}]")
    outcome = bench("support", config=config, env=install(tmp_path, ["flash-attn==2.6.3"]))
    assert outcome.results[0]["status"] == "unsupported"
    assert "FlashAttention 2.6.3 is too old" in outcome.results[0]["reason"]


@pytest.mark.parametrize("name", GPU_LIBRARIES[1:])
def test_latent_attention_runs_where_v_is_the_start_of_k(adapter, name):
    q, k = torch.randn(2, 4, 1, 576).half(), torch.randn(2, 1, 30, 576).half()
    v, backend = k[..., :512].clone(), adapter(name)
    plan = backend.prepare(problem_of(q, k, v))
    plan.run(module("bridge.abi").SdpaCall())
    out = torch.from_dlpack(plan.output(module("bridge.abi").Role.OUT))
    wanted = (q.double() @ k.double().mT / 24).softmax(-1) @ v.double()
    torch.testing.assert_close(out, wanted.half())
    assert "MLA" in backend.host.notes["form"] or "qv" in backend.host.notes["form"]
    v[1, 0, 7, 3] += 1
    with pytest.raises(
        module("bridge.exceptions").Unsupported, match="reads V from the start of K"
    ):
        plan.upload()


def test_a_models_latent_attention_reaches_the_latent_kernels(bench, tmp_path):
    sweeps = """
defaults: {model: deepseek-v3, tensor_parallel: 32, page_size: [none, 64]}
sweeps:
  - {batch: 2, seq_q: 1, seq_kv: 200}
  - {lengths: "2x130,1x70", mla: absorbed}
  - {seq_q: 2, seq_kv: 200, mla: absorbed, topk: 128}
"""
    config = config_of(GPU_LIBRARIES[1:], sweeps)
    outcome = bench("support", "--threads", 1, config=config, env=installed(tmp_path))
    assert [result["status"] for result in outcome.results] == ["ok"] * 18, outcome.results
    assert "gather_kv_indices" in outcome.of("flash_attn4")[-2]["notes"]["form"]
    assert all("qv" in r["notes"]["form"] or "MLA" in r["notes"]["form"] for r in outcome.results)


def test_on_sm_75_only_flashinfer_runs_and_only_in_fp16(adapter):
    unsupported = module("bridge.exceptions").Unsupported
    for name in GPU_LIBRARIES[:3]:
        with pytest.raises(unsupported, match="needs sm_80 or later, and this GPU is sm_75"):
            adapter(name, 75)
    backend, q = adapter("flashinfer", 75), torch.ones(1, 1, 8, 64).half()
    backend.accept(problem_of(q, q, q))
    with pytest.raises(unsupported, match="bf16 needs sm_80"):
        backend.accept(problem_of(*[q.bfloat16()] * 3))


@pytest.mark.parametrize("name", GPU_LIBRARIES)
@pytest.mark.parametrize("message", ["CUDA error: operation not supported", "the kernel gave up"])
def test_a_fault_in_a_library_is_no_refusal(adapter, monkeypatch, name, message):
    def fail(*_):
        raise RuntimeError(message)

    backend, q = adapter(name), torch.ones(1, 1, 8, 64).half()
    monkeypatch.setattr("packed.attend", fail)
    with pytest.raises(RuntimeError, match=message):
        backend.prepare(problem_of(q, q, q))


def test_a_missing_library_is_named(bench):
    reasons = {
        "flash_attn2": "pip install torch flash-attn",
        "flash_attn4": "pip install --pre flash-attn-4",
        "flashinfer": "pip install torch flashinfer-python",
        "{use: torch.flash, options: {rocm_fa_library: ck}}": "needs PyTorch's build for ROCm",
    }
    config = f"backends: [math, {', '.join(reasons)}]\nsweeps: [{{shape: [1, 1, 8, 8]}}]"
    outcome = bench("support", config=config)
    for result, reason in zip(outcome.results[1:], reasons.values(), strict=True):
        assert result["status"] == "unsupported" and reason in result["reason"], result
