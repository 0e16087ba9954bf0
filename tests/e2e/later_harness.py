"""Offers backends, through the ABI, what only a later harness has. Prints their answers as JSON.

Usage: later_harness.py DEVICE BACKEND...   Each is a plugin's path or a Python backend's name.
"""

import ctypes
import json
import sys

from sdpa_bench.backends import catalog, loader
from sdpa_bench.bridge import abi, dlpack
from sdpa_bench.bridge.abi import Role
from sdpa_bench.bridge.plugin import Bridge

BF16, FP32 = (4, 16, 1), (2, 32, 1)
# DLPack's code, bits and lanes. No backend knows these.
NEW_DTYPES = {"e8m0": (14, 8, 1), "fp64": (2, 64, 1), "int16": (0, 16, 1), "fp16x2": (2, 16, 2)}
NEW_ROLE = 1000
PLAIN = (Role.Q, Role.K, Role.V, Role.OUT)
SIZE = 64  # of both sequences and both dims


def grown(struct, **fields):
    """With garbage after the fields of today."""

    class Grown(struct):
        _fields_ = [("grown", ctypes.c_uint8 * 64)]

    return Grown(size=ctypes.sizeof(Grown), grown=(0xAB,) * 64, **fields)


class Harness:
    def __init__(self, use, on_cuda):
        self.device = (dlpack.CUDA if on_cuda else 1, 0)
        self.reason = ""
        row = catalog.BACKENDS.get(use)
        # The stand-ins for GPU libraries take the CPU as a device of their own.
        own = ctypes.create_string_buffer(b"cpu")
        options = {b"device": ctypes.addressof(own)} if row and "cpu" not in row.devices else {}
        option = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(options.get)
        types = dict(abi.SdpaHost._fields_)
        host = grown(
            abi.SdpaHost,
            abi_version=abi.VERSION,
            device=self.device,
            threads=1,
            option=ctypes.cast(option, types["option"]),
            explain=types["explain"](lambda reason: setattr(self, "reason", reason.decode())),
            note=types["note"](lambda key, value: None),
        )
        if use.endswith(".so"):
            entry = abi.Entry(("sdpa_backend", ctypes.CDLL(use)))
        else:
            entry = Bridge(loader.load(use)).entry
        self._kept = (own, option, host, entry)
        address = entry(ctypes.addressof(host))
        assert address, self.reason
        self.backend = abi.SdpaBackend.from_address(address)

    def ask(self, step, dtypes):
        """The status and the reason, for a case whose tensors have these types and no data."""
        shape, strides = (1, 1, SIZE, SIZE), (SIZE * SIZE, SIZE * SIZE, SIZE, 1)
        views = {role: dlpack.View(0, self.device, dtypes[role], shape, strides) for role in dtypes}
        tensors = [grown(abi.SdpaTensor, role=r, dl=view.describe()) for r, view in views.items()]
        pointer = ctypes.POINTER(abi.SdpaTensor)
        problem = grown(
            abi.SdpaProblem,
            **dict.fromkeys(("batch", "heads", "kv_heads"), 1),
            **dict.fromkeys(("seq_q", "seq_kv", "head_dim", "head_dim_v"), SIZE),
            scale=SIZE**-0.5,
            tensor_count=len(tensors),
            tensors=(pointer * len(tensors))(*map(pointer, tensors)),
        )
        plan = [ctypes.byref(ctypes.c_void_p())] if step == "prepare" else []
        self.reason = ""
        status = getattr(self.backend, step)(ctypes.addressof(problem), *plan)
        return abi.Status(status).name, self.reason

    def both(self, dtypes):
        return {step: self.ask(step, dtypes) for step in ("accept", "prepare")}

    def in_each_tensor(self, dtype, roles):
        plain = dict.fromkeys(PLAIN, BF16)
        answers = {role.name: self.both(plain | {role: dtype}) for role in roles}
        return answers | {"all": self.both(dict.fromkeys(PLAIN, dtype))}

    def answers(self):
        not_integers = set(Role) - {Role.LENGTHS, Role.PAGE_TABLE, Role.INDICES}
        return {
            "features": self.backend.features,
            "new role": self.ask("accept", {NEW_ROLE: (99, 9, 9), **dict.fromkeys(PLAIN, BF16)}),
            "unknown": {name: self.in_each_tensor(code, Role) for name, code in NEW_DTYPES.items()},
            "unlisted": self.in_each_tensor((0, 32, 1), not_integers),
            "mixed": self.both(dict.fromkeys(PLAIN, BF16) | {Role.K: FP32}),
        }


if __name__ == "__main__":
    harnesses = {use: Harness(use, sys.argv[1] == "cuda") for use in sys.argv[2:]}
    print(json.dumps({use: harness.answers() for use, harness in harnesses.items()}))
