"""The Python backends on hosts that this one is not: old libraries, containers and GPUs."""

import os
import subprocess
import sys

import pytest
import torch
from conftest import ROOT
from mock_host import host, needs_mock
from python_side import PACKAGE, Host, module, problem_of

# After PyTorch, whose build from conda-forge needs to load its own C++ library.
onnxruntime = pytest.importorskip("onnxruntime")
Unsupported = module("bridge.exceptions").Unsupported


@pytest.fixture
def gpu(monkeypatch):
    """Makes PyTorch say that it has a GPU, and gives a function that starts a backend on it."""

    def start(name, capability=(7, 5), cudnn=lambda: 90100, **options):
        answers = {"is_available": True, "set_device": None, "get_device_capability": capability}
        for function, answer in (answers | {"get_arch_list": ["sm_75", "sm_80", "sm_90"]}).items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.backends.cudnn, "version", cudnn, raising=False)
        monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
        return module("backends.loader").load(name)(Host(on_cuda=True, **options))

    with torch.nn.attention.sdpa_kernel(list(module("backends.pytorch.sdpa").KERNELS.values())):
        yield start


@pytest.mark.parametrize(
    ("version", "least", "fits"),
    [
        ("2.4.1+cu121", "2.5", False),
        ("2.5.0a0+e000cf0ad9.nv24.10", "2.5", True),
        ("2.13.0", "2.9", True),
        ("4.0.0b5", "4.0.0b43", False),
        ("4.0.0", "4.0.0b43", True),
    ],
)
def test_versions_compare_by_their_numbers(version, least, fits):
    assert module("backends.versions").is_at_least(version, least) == fits


def test_the_manual_states_each_least_version():
    manual = (ROOT / "docs/python.md").read_text()
    for library in module("backends.catalog").LIBRARIES.values():
        assert f"| `{library.package}` | {library.least} |" in manual


def test_an_old_framework_is_refused_by_name(bench, tmp_path):
    for name, version in {"torch": "2.4.1", "jax": "0.4.30", "onnxruntime": "1.22.0"}.items():
        (tmp_path / f"{name}.py").write_text(f"__version__ = '{version}'")
    arguments = ("--shape", "1,1,8,8", "--backend", "torch.flex,jax,onnxruntime")
    outcome = bench("support", *arguments, env={"PYTHONPATH": str(tmp_path)})
    assert [(r["status"], r["reason"].split(" or later")[0]) for r in outcome.results] == [
        ("unsupported", "PyTorch 2.4.1 is too old: this backend needs 2.5"),
        ("unsupported", "JAX 0.4.30 is too old: this backend needs 0.6"),
        ("unsupported", "ONNX Runtime 1.22.0 is too old: this backend needs 1.25"),
    ]


def test_fp32_is_fp32_whatever_the_environment_says(bench, tmp_path):
    (tmp_path / "mine.py").write_text("""
import os, torch
def attention(q, k, v):
    assert not torch.backends.cuda.matmul.allow_tf32
    assert not os.environ.keys() & {"NVIDIA_TF32_OVERRIDE", "ONEDNN_DEFAULT_FPMATH_MODE"}
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)
""")
    env = dict.fromkeys(("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE"), "1")
    env |= {"ONEDNN_DEFAULT_FPMATH_MODE": "BF16", "JAX_DEFAULT_MATMUL_PRECISION": "BF16_BF16_F32"}
    backends = "mine=./mine.py:attention,jax"
    arguments = ("--shape", "1,2,64,64", "--dtype", "fp32", "--backend", backends)
    outcome = bench("support", *arguments, env=env)
    assert [result["status"] for result in outcome.results] == ["ok"] * 2, outcome.results


@pytest.mark.parametrize("name", ["torch.flash", "torch.cudnn", "torch.flex"])
def test_what_needs_ampere_says_so_on_sm_75(gpu, name):
    with pytest.raises(Unsupported, match="needs sm_80 or later, and this GPU is sm_75"):
        gpu(name)
    assert gpu(name, (8, 9)).capability == 89


@pytest.mark.parametrize("name", ["torch.math", "torch.efficient", "torch.auto"])
def test_the_rest_of_pytorch_starts_on_sm_75_but_compiles_no_bf16(gpu, name):
    q = torch.ones(1, 1, 8, 8).bfloat16()
    gpu(name).accept(problem_of(q, q, q))
    with pytest.raises(Unsupported, match="compiling bf16 needs sm_80"):
        gpu(name, compile="true").accept(problem_of(q, q, q))


def test_a_pytorch_without_code_for_the_gpu_says_so(gpu):
    with pytest.raises(Unsupported, match="has no code for sm_120"):
        gpu("torch.auto", (12, 0))


def test_a_cudnn_that_does_not_fit_costs_only_its_own_backend(gpu):
    def mismatch():
        raise RuntimeError("cuDNN version incompatibility: PyTorch was compiled against (9, 19, 0)")

    assert gpu("torch.flash", (9, 0), mismatch).host.notes["cudnn"].startswith("unusable: cuDNN")
    with pytest.raises(Unsupported, match="cuDNN version incompatibility"):
        gpu("torch.cudnn", (9, 0), mismatch)
    with pytest.raises(Unsupported, match="built without cuDNN"):
        gpu("torch.cudnn", (9, 0), lambda: None)


@needs_mock
def test_the_driver_tells_the_capability():
    env = host(chip="sm_75") | {"PYTHONPATH": str(PACKAGE)}
    source = "from sdpa_bench.backends import driver; print(driver.capability(0))"
    command = [sys.executable, "-c", source]
    assert subprocess.check_output(command, env=os.environ | env, text=True) == "75\n"


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="needs ONNX Runtime without CUDA")
def test_onnx_runtime_never_runs_on_the_cpu_for_cuda(monkeypatch):
    adapter, calls = module("backends.peers.onnx_runtime"), []
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload_dlls"))
    with pytest.raises(Unsupported, match="could not load its CUDA provider"):
        adapter.OnnxRuntime(Host(on_cuda=True))
    assert calls == ["preload_dlls"]

    # As where the provider has loaded, and lacks a kernel for the node.
    monkeypatch.setattr(adapter.OnnxRuntime, "_start_cuda", lambda _: None)
    q = torch.ones(1, 1, 8, 8)
    with pytest.raises(Unsupported, match="assigned to the default CPU EP"):
        adapter.OnnxRuntime(Host(on_cuda=True)).prepare(problem_of(q, q, q, out=q))
