"""What PyTorch's own FLOP counter says of a call."""

from contextlib import nullcontext

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from sdpa_bench.backends.pytorch.plan import Call
from sdpa_bench.bridge.abi import Pass
from sdpa_bench.bridge.problem import Problem

# Fake tensors count a call of any size in some 20 ms. With fewer pairs, running it is quicker.
_PAIRS_WORTH_FAKING = 1 << 20


def count_flops(call: Call, problem: Problem) -> str:
    """The total in digits, or why there is none."""
    pairs = problem.batch * problem.heads * problem.seq_q * problem.seq_kv
    faking = FakeTensorMode() if pairs >= _PAIRS_WORTH_FAKING else None

    def operand(value: object) -> object:
        return faking.from_tensor(value) if faking and type(value) is torch.Tensor else value

    try:
        arguments = [operand(value) for value in call.args]
        keywords = {name: operand(value) for name, value in call.keywords.items()}
        with faking or nullcontext(), FlopCounterMode(display=False) as counter:
            out = call.func(*arguments, **keywords)
            uncounted = counter.get_total_flops() if problem.pass_ == Pass.BACKWARD else 0
            if problem.needs_gradients:
                torch.autograd.grad(out, arguments[:3], torch.zeros_like(out))
        return str(counter.get_total_flops() - uncounted)
    except Exception as error:
        return f"failed with {type(error).__name__}: {error}".strip().splitlines()[0]
