"""Fills in the plugin ABI from a Backend. No exception gets past it."""

import ctypes
import sys
import traceback
from collections.abc import Callable
from typing import Any

from sdpa_bench.bridge import abi
from sdpa_bench.bridge.abi import Status
from sdpa_bench.bridge.backend import Backend, Factory, Host, Plan
from sdpa_bench.bridge.dlpack import View
from sdpa_bench.bridge.errors import diagnose, gist
from sdpa_bench.bridge.exceptions import BadOption, WrongDevice
from sdpa_bench.bridge.problem import GRADIENTS, Problem


def _describe(error: BaseException) -> str:
    """The error on one line, which tables show, and then its traceback."""
    summary = f"{type(error).__name__}: {gist(error)}"
    return f"{summary}\n{''.join(traceback.format_exception(error)).rstrip()}"


class Bridge:
    _host: Host
    _backend: Backend

    def __init__(self, factory: Factory) -> None:
        self._factory = factory
        self._plans: dict[int, Plan] = {}
        self._last_handle = 0
        self._problem = 0  # the address of the latest
        self._lent: dict[int, tuple[object, ctypes.Structure]] = {}  # by role: what `output` gives

    def entry(self, host: int) -> int | None:
        self._host = Host(host)
        try:
            self._backend = self._factory(self._host)
        except BadOption as error:
            self._host.note("load_error", error)
            self._host.explain(str(error))
            return None
        except BaseException as error:
            if self._status_of(error) != Status.UNSUPPORTED:
                self._host.note("start_fault", "true")  # or its cases would pass as unsupported
            elif isinstance(error, WrongDevice):
                self._host.note("wrong_device", "true")
            return None
        self._note_files()
        self._table = self._make_table(self._backend)
        self._host.note("python", sys.version.split()[0])
        return ctypes.addressof(self._table)

    def _make_table(self, backend: Backend) -> abi.SdpaBackend:
        table = abi.SdpaBackend(
            size=ctypes.sizeof(abi.SdpaBackend),
            abi_version=abi.VERSION,
            description=backend.description.encode(errors="backslashreplace"),
            features=backend.features,
            accept=abi.Step(self._guarded(self._accept)),
            prepare=abi.Prepare(self._guarded(self._prepare)),
            run=abi.Launch(self._run),
            release=abi.Release(self._release),
            forward=abi.Launch(self._guarded(self._forward)),
            output=abi.Output(self._output),
            upload=abi.Step(self._guarded(self._upload)),
            download=abi.Step(self._guarded(self._download)),
            peak_memory=abi.PeakMemory(self._peak_memory),
            reads_in_place=abi.Step(lambda handle: self._plans[handle].reads_in_place),
        )
        if backend.replans:
            table.replan = abi.Step(self._guarded(self._replan))
        if backend.own_device:
            table.own_device = backend.own_device.encode()
            table.synchronize = abi.Step(self._guarded(lambda h: self._plans[h].synchronize()))
        return table

    def _note_files(self) -> None:
        for file in self._backend.newly_loaded_files():
            self._host.note("loaded_file", file)

    def _status_of(self, error: BaseException) -> Status:
        status, cause = diagnose(error)
        if status == Status.UNSUPPORTED:
            self._host.explain(str(error) or "it raised NotImplementedError")
        else:
            self._host.explain(_describe(cause))
        return status

    def _guarded(self, step: Callable[..., None]) -> Callable[..., Status]:
        def guarded(*arguments: Any) -> Status:
            try:
                step(*arguments)
            except BaseException as error:
                return self._status_of(error)
            return Status.OK

        return guarded

    def _accept(self, address: int) -> None:
        problem = Problem.at(address)
        self._backend.accept(problem)
        self._backend.check_dtypes(problem)

    def _prepare(self, address: int, handle: Any) -> None:
        problem = Problem.at(address)
        self._backend.check_dtypes(problem)
        self._backend.free_memory()  # of a case that was refused half-way
        try:
            plan = self._backend.prepare(problem)
        finally:
            self._note_files()
        self._problem = address
        self._last_handle += 1
        self._plans[self._last_handle] = plan
        handle[0] = self._last_handle

    def _run(self, handle: int, call: int) -> int:
        # This is timed on the CPU, so it does without the frames of `_guarded`.
        try:
            if self._lent:
                self._lent.clear()
            self._plans[handle].run(_call_at(call))
        except BaseException as error:
            return self._status_of(error)
        return 0

    def _forward(self, handle: int, call: int) -> None:
        self._lent.clear()
        self._plans[handle].forward(_call_at(call))

    def _replan(self, handle: int) -> None:
        self._plans[handle].replan(Problem.at(self._problem))

    def _upload(self, handle: int) -> None:
        self._lent.clear()  # or the next call would be timed doing so
        self._plans[handle].upload()

    def _download(self, handle: int) -> None:
        """Fetches the outputs here, where an error can be returned."""
        for role in (abi.Role.OUT, abi.Role.LSE, *GRADIENTS):
            if (capsule := self._plans[handle].output(role)) is not None:
                self._lent[role] = (capsule, View.of_capsule(capsule).describe())

    def _output(self, _: int, role: int) -> int | None:
        return ctypes.addressof(self._lent[role][1]) if role in self._lent else None

    def _peak_memory(self, handle: int) -> int:
        try:
            return self._plans[handle].peak_memory()
        except BaseException as error:
            traceback.print_exception(error)
            return -1

    def _release(self, handle: int) -> None:
        self._lent.clear()
        self._plans.pop(handle, None)
        self._note_files()
        self._guarded(self._backend.free_memory)()


_call_at = abi.SdpaCall.from_address
