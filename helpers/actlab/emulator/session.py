"""Calls into a checked build: tells the runtime which memory is fair, and turns faults into errors."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from ..common.errors import KernelError
from .redzones import REDZONE_BYTES, RedzoneAllocations, redzones, span
from .runtime import Launch, Runtime


@dataclass(frozen=True)
class Region:
    name: str
    start: int
    size: int
    item_size: int
    is_output: bool  # allocated during the call, for the kernels to fill


@dataclass(frozen=True)
class Call:
    regions: list[Region]
    launches: list[Launch]
    accesses: np.ndarray


@dataclass
class Session:
    """While one is open, every loaded operator that this thread calls runs its checked build and reports here."""

    reverse: bool = False
    edge_blocks: int = 0
    access_limit: int = 0
    calls: list[Call] = field(default_factory=list)
    faults: list[KernelError] = field(default_factory=list)  # also those that the caller caught

    def __enter__(self) -> Self:
        self._opened = contextlib.ExitStack()
        self._opened.callback(_current.reset, _current.set(self))
        self._opened.enter_context(torch.autograd.set_multithreading_enabled(False))  # backward stays in this thread
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    @property
    def launches(self) -> list[Launch]:
        return [launch for call in self.calls for launch in call.launches]


_current: contextvars.ContextVar[Session | None] = contextvars.ContextVar("session", default=None)
current_session = _current.get
_one_call_at_a_time = threading.RLock()
_kept: list[tuple[StorageWeakRef, Region]] = []  # host code may hold on to a tensor between calls


class _Regions:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.known: list[Region] = []
        self._alive: list[Tensor] = []  # so that no address is used twice within a call

    def find(self, tensor: Tensor) -> Region | None:
        start, end = tensor.data_ptr(), tensor.data_ptr() + span(tensor)
        return next((r for r in self.known if r.start <= start and end <= r.start + r.size), None)

    def add(self, region: Region, margin: int = 0) -> None:
        self.known.append(region)
        self._runtime.add_tensor(region.name, region.start, region.size, region.item_size, margin)

    def add_tensor(self, name: str, tensor: Tensor, *, is_output: bool = False) -> Region:
        region = Region(name, tensor.data_ptr(), span(tensor), tensor.element_size(), is_output)
        self.add(region, REDZONE_BYTES if redzones(tensor) else 0)
        self._alive.append(tensor)
        return region

    def add_result(self, tensor: Tensor, copied_from: Tensor | None) -> None:
        if not tensor.is_cpu or tensor.numel() == 0 or self.find(tensor):
            return
        if source := self.find(copied_from) if copied_from is not None else None:
            region = self.add_tensor(f"a copy of {source.name}", tensor)
        else:
            outputs = sum(region.is_output for region in self.known)
            region = self.add_tensor(f"output {outputs + 1}" if outputs else "the output", tensor, is_output=True)
        _kept.append((StorageWeakRef(tensor.untyped_storage()), region))


def call_checked(
    runtime: Runtime,
    function: Callable[[], Any],
    arguments: Mapping[str, Any],
    quote: Callable[[str, int], str | None],
) -> Any:
    """Runs `function`, whose kernels may touch `arguments` and whatever it allocates.

    `quote(file, line)` gives a line of the source, or None for a file that is not the user's.
    """
    session = current_session() or Session()
    with _one_call_at_a_time:
        runtime.configure(True, session.reverse, session.edge_blocks, session.access_limit)
        regions = _Regions(runtime)
        for name, value in arguments.items():
            for tensor in value if isinstance(value, list | tuple) else [value]:
                if isinstance(tensor, Tensor):
                    regions.add_tensor(name, tensor)
        _kept[:] = [(storage, region) for storage, region in _kept if not storage.expired()]
        for _, region in _kept:
            regions.add(Region("an earlier result", region.start, region.size, region.item_size, False))
        try:
            with RedzoneAllocations(regions.add_result):
                return function()
        except RuntimeError as error:
            kind = runtime.fault_kind()
            if kind is None:
                raise
            lines = filter(None, (quote(*place) for place in runtime.fault_places()))
            session.faults.append(KernelError("\n".join([str(error).splitlines()[0], next(lines, "")]).strip(), kind))
            raise session.faults[-1] from None
        finally:
            session.calls.append(Call(regions.known, runtime.launches(), runtime.accesses()))
            runtime.configure(False)
