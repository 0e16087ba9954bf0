"""Calls the CUDA backends as a PyTorch program does, on the mock GPU.

Its memory is the host's, so tensors on the CPU stand for those on the GPU.
"""

import ctypes
import math
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from sdpa_bench.bridge.abi import Pass, Role
from sdpa_bench.calls import kernel

driver, context, stream, lent = (
    ctypes.CDLL("libcuda.so.1"),
    ctypes.c_void_p(),
    ctypes.c_void_p(),
    [],
)
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert driver.cuCtxSetCurrent(context) == driver.cuStreamCreate(ctypes.byref(stream), 1) == 0


def allocate(size):
    address = ctypes.c_void_p()
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0
    return address.value


def empty(shape, dtype, **_):
    size = math.prod(shape) * dtype.itemsize
    return torch.frombuffer((ctypes.c_char * size).from_address(allocate(size)), dtype=dtype).view(
        shape
    )


def lend(size, _device):
    lent.append(allocate(size))
    return lent[-1]


def drawn(heads, rows):
    return empty((1, rows, heads, 64), torch.float16).normal_().transpose(1, 2)


def check(name, rows, keys, pass_):
    q, k, v, grad = drawn(4, rows), drawn(2, keys), drawn(2, keys), drawn(4, rows)
    tensors = {Role.Q: q, Role.K: k, Role.V: v, Role.OUT: drawn(4, rows)}
    leaves = [tensor.double().requires_grad_() for tensor in (q, k, v)]
    out = torch.nn.functional.scaled_dot_product_attention(
        *leaves, is_causal=rows > 1, enable_gqa=True
    )
    wanted = {Role.OUT: out}
    if pass_ == Pass.TRAIN:
        roles = (Role.GRAD_Q, Role.GRAD_K, Role.GRAD_V)
        wanted |= zip(roles, torch.autograd.grad(out, leaves, grad.double()), strict=True)
        tensors |= {role: drawn(*wanted[role].shape[1:3]) for role in roles} | {Role.GRAD_OUT: grad}
    loaded = kernel.kernel_for(name, torch.device("cuda", 0))
    loaded.run(pass_, tensors, kernel.Settings(int(rows > 1), None))
    assert driver.cuCtxSynchronize() == 0 and not lent
    for role, tensor in wanted.items():
        assert (tensors[role] - tensor).norm() < 2e-3 * tensor.norm(), (name, role)
    print(loaded.name, pass_.name)


torch.cuda.device = nullcontext
torch.cuda.current_stream = lambda _: SimpleNamespace(cuda_stream=stream.value)
torch.cuda.caching_allocator_alloc, torch.cuda.caching_allocator_delete = lend, lent.remove
kernel.torch = SimpleNamespace(**vars(torch) | {"empty": empty})
for backend in ("auto", "efficient", "math"):
    check(backend, 1, 700, Pass.FORWARD)
    check(backend, 70, 70, Pass.TRAIN)
print(kernel.kernel_for("auto", torch.device("cuda", 0), torch.float32).name, "fp32")
