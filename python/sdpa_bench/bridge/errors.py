"""Tells a library's refusal of a case from a fault. What is not known to refuse is a fault."""

import dis
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sdpa_bench.bridge.abi import Status
from sdpa_bench.bridge.exceptions import Unsupported

_LONGEST_REASON = 400
# Most libraries tell these two kinds only in their messages.
_OUT_OF_MEMORY = re.compile(
    r"out.of.memory(?! (?:bounds?|access|range|limits?|region))|can't allocate memory"
    r"|not enough memory|failed to allocate memory|resource_exhausted|bad_alloc"
    r"|_STATUS_ALLOC_FAILED|(?:cuda|hip)Error(?:MemoryAlloc|OutOfMem)",
    re.IGNORECASE,
)
# No lack of memory explains these.
_BAD_KERNEL = re.compile(
    r"illegal (?:memory access|instruction|address)|misaligned address|device-side assert"
    r"|launch fail|no kernel image",
    re.IGNORECASE,
)
_DEVICE_FAULT = re.compile(
    r"(?:CUDA|HIP)(?: driver| runtime)? (?:[Ee]rror|failure)|CUDA_ERROR_|(?:cuda|hip)Error[A-Z]"
    r"|HSA_STATUS_ERROR|Triton Error|AcceleratorError|INTERNAL(?::| ASSERT)"
    r"|_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR|MAPPING_ERROR|NOT_INITIALIZED)"
)


class Refusal(NamedTuple):
    """How a library refuses: by a type, and where faults share that type, by its words too."""

    kind: type[Exception]
    words: str = ""  # a regular expression


# cuDNN's frontend, inside whichever framework, when no engine takes the graph.
NO_CUDNN_ENGINE = Refusal(
    RuntimeError, r"No execution plans support the graph|No valid engine configs"
)


def _with_causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _is_out_of_memory(error: BaseException) -> bool:
    says_so = isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))
    return bool(says_so) and not _BAD_KERNEL.search(str(error))


def _is_device_fault(error: BaseException) -> bool:
    text = f"{type(error).__name__}: {error}"
    return bool(_DEVICE_FAULT.search(text) or _BAD_KERNEL.search(text))


def _is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` outside PyTorch threw it, and not an operator that lacks a kernel."""
    trace = error.__traceback__
    if trace is None:
        return True
    while trace.tb_next:
        trace = trace.tb_next
    package = str(trace.tb_frame.f_globals.get("__name__")).partition(".")[0]
    instruction = dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]]
    return package != "torch" and instruction == "RAISE_VARARGS"


def diagnose(error: BaseException) -> tuple[Status, BaseException]:
    """The status, and the exception that decides it.

    A refusal or a lack of memory that tells of a fault, or was raised while handling one, is that
    fault.
    """
    refuses = isinstance(error, Unsupported) or (
        isinstance(error, NotImplementedError) and _is_deliberate(error)
    )
    chain = _with_causes(error)
    for link in chain:
        if _is_device_fault(link) and not _is_out_of_memory(link):
            return Status.ERROR, link
    for link in chain:
        # A refusal may give as its reason that the case would run out of memory.
        if _is_out_of_memory(link) and (_is_device_fault(link) or link is not error or not refuses):
            return Status.OUT_OF_MEMORY, link
    return Status.UNSUPPORTED if refuses else Status.ERROR, error


@contextmanager
def refusals(*known: Refusal) -> Iterator[None]:
    """Turns the known refusals into Unsupported, and lets every other exception through."""
    try:
        yield
    except Exception as error:
        if any(isinstance(error, kind) and re.search(words, str(error)) for kind, words in known):
            refusal = Unsupported(gist(error))
            refusal.__cause__ = error
            if diagnose(refusal)[0] == Status.UNSUPPORTED:
                raise refusal from error
        raise


def gist(error: BaseException) -> str:
    """The message on one line, without the advice and the backtrace that follow it."""
    message = re.split(r"\n\s*\n|\nbacktrace:", str(error).strip(), maxsplit=1)[0]
    return " ".join(message.split())[:_LONGEST_REASON] or type(error).__name__
