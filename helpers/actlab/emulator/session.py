"""Calls with the emulator's checks: tells the runtime which memory is fair, and turns faults into errors."""

import contextlib
import contextvars
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from ..common.errors import Interrupted, KernelError
from .faults import Quote, skipped_barrier, with_lines
from .memory_spaces import MemorySpace, is_on_host, mark, space_of
from .placeholders import Placeholder, Placeholders, own_values, placeholder_behind
from .redzones import REDZONE_BYTES, RedzoneAllocations, redzones, span, take_as_output
from .regions import Region, region_of_array
from .runtime import Launch, Runtime, Settings, frames_at

Line = tuple[str, int, str] | tuple[None, None, None]  # the file, the number and the text

_MOST_LINES = 100


@dataclass(frozen=True)
class Call:
    regions: list[Region]  # its tensors
    launches: list[Launch]
    accesses: np.ndarray  # as in recording.h
    extension: Any = None  # whose function it was
    values: bytes = b""
    arrays: Sequence[Region] = ()
    argument_count: int = 0  # of the regions, which start with those
    operator: str = ""  # its name, if it was one

    def region(self, number: int) -> Region:
        return self.regions[number] if number >= 0 else self.arrays[~number]

    @functools.cached_property
    def line_at(self) -> Callable[[int], Line]:
        return functools.cache(self._line_at)

    def _line_at(self, instruction: int) -> Line:
        """A line of the main file goes before the header's that it calls."""
        lines = [
            (name != source.name, (name, number, text))
            for file, number in frames_at(instruction)
            for source in self.extension.project.all_sources
            for name in source.files
            if name.rpartition("/")[2] == file and (text := source.line(name, number))
        ]
        return min(lines, key=lambda one: one[0])[1] if lines else (None, None, None)


@dataclass(frozen=True)
class Focus:
    """What `explain` has recorded, in place of everything."""

    offsets: frozenset[int] = frozenset()  # the last writes to these bytes, in any region
    call: int = -1
    followed: tuple[int, ...] = ()  # one thread of that call, as in Settings


@dataclass(frozen=True)
class Sampling:
    """Only a few blocks of each launch run, and on placeholders, so that no tensor is allocated or changed."""

    blocks: int
    multiprocessors: int  # of the card that host code may ask about
    placeholders: Placeholders
    values_of: Callable[[Placeholder], np.ndarray] = own_values  # which must stay alive
    # As _kept. In that list, their size would let a later call's endless loop run for minutes.
    kept: list[tuple[StorageWeakRef, Region]] = field(default_factory=list)


@dataclass
class Session:
    """While one is open, every loaded operator that this thread calls runs with its checks and reports here."""

    edge_blocks: int = 0
    access_limit: int = 0
    calls: list[Call] = field(default_factory=list)
    faults: list[KernelError] = field(default_factory=list)  # also those that the caller caught
    is_quiet: bool = False  # what kernels print is only kept
    printed: str = ""
    sampling: Sampling | None = None
    traces_shared: bool = False
    focus: Focus | None = None

    def __enter__(self) -> Self:
        self._opened = contextlib.ExitStack()
        self._opened.callback(_current.reset, _current.set(self))
        self._opened.enter_context(torch.autograd.set_multithreading_enabled(False))  # backward stays in this thread
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def show(self, text: str, calls_dropped: int) -> None:
        """Prints, up to a limit, what a call's printf wrote."""
        lines = text.splitlines(keepends=True)
        if left_out := len(lines[_MOST_LINES:]) + calls_dropped:
            text = "".join(lines[:_MOST_LINES]).removesuffix("\n") + f"\n... and {left_out:,} more from printf\n"
        self.printed = self.printed or text
        if text and not self.is_quiet:
            print(text, end="")

    def settings(self, *, interruptible: bool) -> Settings:
        sampled = (self.sampling.blocks, self.sampling.multiprocessors) if self.sampling else (0, 0)
        followed = self.focus.followed if self.focus and self.focus.call == len(self.calls) else ()
        recorded: Any = (self.traces_shared, bool(self.focus), *followed)
        return Settings(True, self.edge_blocks, self.access_limit, interruptible, *sampled, *recorded)

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What a kernel or an operator gets in place of these."""
        return self.sampling.placeholders.replace((args, kwargs)) if self.sampling else (args, kwargs)

    @property
    def extensions(self) -> list[Any]:
        return [call.extension for call in self.calls]

    @property
    def launches(self) -> list[Launch]:
        return [launch for call in self.calls for launch in call.launches]


_current: contextvars.ContextVar[Session | None] = contextvars.ContextVar("session", default=None)
current_session = _current.get
_one_call_at_a_time = threading.RLock()
# A child would otherwise inherit the lock from a thread that it does not have.
os.register_at_fork(
    before=_one_call_at_a_time.acquire,
    after_in_parent=_one_call_at_a_time.release,
    after_in_child=_one_call_at_a_time.release,
)
_kept: list[tuple[StorageWeakRef, Region]] = []  # host code may hold on to a tensor between calls


class _Regions:
    def __init__(self, runtime: Runtime, sampling: Sampling | None) -> None:
        self._runtime, self._sampling = runtime, sampling
        self.known: list[Region] = []
        self.argument_count = 0
        self._alive: list[Tensor] = []  # so that no address is used twice within a call

    def find(self, tensor: Tensor) -> Region | None:
        start, end = tensor.data_ptr(), tensor.data_ptr() + span(tensor)
        return next((r for r in self.known if r.start <= start and end <= r.start + r.size), None)

    def add(self, region: Region, space: MemorySpace, margin: int = 0) -> None:
        self.known.append(region)
        self._runtime.add_tensor(region.name, region.start, region.size, region.item_size, margin, space, region.gaps)

    def add_tensor(self, name: str, tensor: Tensor, space: MemorySpace, *, is_output: bool = False) -> Region:
        region = Region.of(name, tensor, is_output=is_output)
        self.add(region, space, REDZONE_BYTES if redzones(tensor) else 0)
        if placeholder := placeholder_behind(tensor):
            values_of = self._sampling.values_of if self._sampling else own_values
            self._runtime.fill(placeholder.start, placeholder.size, values_of(placeholder))
        self._alive.append(tensor)
        return region

    def add_arguments(self, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            for tensor in value if isinstance(value, list | tuple) else [value]:
                if isinstance(tensor, Tensor):
                    space = MemorySpace.HOST_ARGUMENT if is_on_host(tensor) else space_of(tensor)
                    self.add_tensor(name, tensor, space, is_output=take_as_output(tensor))
        self.argument_count = len(self.known)
        _kept[:] = [(storage, region) for storage, region in _kept if not storage.expired()]
        views = [one for one in self.known if one.gaps]
        sampled = self._sampling.kept if self._sampling else []
        for region in (region for storage, region in [*_kept, *sampled] if not storage.expired()):
            if any(0 <= view.start - region.start < region.size for view in views):
                continue  # it would excuse a write to the view's gaps
            self.add(replace(region, name="an earlier result", is_output=False, gaps=()), MemorySpace.EITHER)

    def add_result(self, tensor: Tensor, copied_from: Tensor | None) -> None:
        if not tensor.is_cpu or tensor.numel() == 0 or self.find(tensor):
            return
        take_as_output(tensor)
        if source := self.find(copied_from) if copied_from is not None else None:
            region = self.add_tensor(f"a copy of {source.name}", tensor, space_of(tensor))
        else:
            outputs = sum(region.is_output for region in self.known)
            name = f"output {outputs + 1}" if outputs else "the output"
            region = self.add_tensor(name, tensor, space_of(tensor), is_output=True)
        kept = self._sampling.kept if self._sampling else _kept
        kept.append((StorageWeakRef(tensor.untyped_storage()), region))


def call_checked(
    runtime: Runtime,
    function: Callable[[], Any],
    arguments: Mapping[str, Any],
    extension: Any,
    operator: str = "",
) -> Any:
    """Runs `function`, whose kernels may touch `arguments` and whatever it allocates.

    `extension.project.quote(file, line)` gives a line of the source, or None for a file that is not the user's.
    """
    session, quote = current_session() or Session(), extension.project.quote
    tensors = [value for value in tree_leaves(dict(arguments)) if isinstance(value, Tensor)]
    if tensors and space_of(tensors[0]) is MemorySpace.EITHER:
        mark(tensors[0], MemorySpace.GPU)  # it chooses where a call runs
    # Python would notice an interrupt only once the call had returned.
    interruptible = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    with _one_call_at_a_time:
        regions = _Regions(runtime, session.sampling)
        try:
            runtime.configure(session.settings(interruptible=interruptible))
            runtime.watch(sorted(session.focus.offsets) if session.focus else [])
            regions.add_arguments(arguments)
            with _watching_allocations(regions, tensors):
                result = function()
            fault = _unthrown_fault(runtime, quote) or _skipped_barrier(runtime, quote)
            if fault and fault.kind == "race" and session.focus:  # the call has run to its end
                session.faults.append(fault)
                fault = _skipped_barrier(runtime, quote)
        except RuntimeError as error:
            if (kind := runtime.fault_kind()) is None:
                raise
            message = runtime.unthrown_fault() or str(error).splitlines()[0]
            fault = KernelError(with_lines(message, runtime.fault_places(), quote), kind)
            fault = _skipped_barrier(runtime, quote) or fault
        finally:
            arrays = [region_of_array(*one) for one in runtime.arrays().tolist()]
            recorded = runtime.accesses(), extension, runtime.values(), arrays
            session.calls.append(Call(regions.known, runtime.launches(), *recorded, regions.argument_count, operator))
            runtime.configure(Settings())
            session.show(*runtime.take_printed())
            if runtime.take_interrupt():
                raise Interrupted from None
    if fault:
        session.faults.append(fault)
        raise fault
    return result


@contextlib.contextmanager
def _watching_allocations(regions: _Regions, arguments: list[Tensor]) -> Iterator[None]:
    mode = RedzoneAllocations(regions.add_result)
    if all(space_of(tensor) is MemorySpace.GPU for tensor in arguments):
        mode.plain_cpu = MemorySpace.GPU
    # Autograd drops a .to() that changes nothing here, and the mode has to see each one.
    mode.sees_moves = not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in arguments))
    with torch._C._AutoDispatchBelowAutograd() if mode.sees_moves else contextlib.nullcontext(), mode:
        yield


def _unthrown_fault(runtime: Runtime, quote: Quote) -> KernelError | None:
    message, kind = runtime.unthrown_fault(), runtime.fault_kind()
    return KernelError(with_lines(message, runtime.fault_places(), quote), kind) if message and kind else None


def _skipped_barrier(runtime: Runtime, quote: Quote) -> KernelError | None:
    faults = (skipped_barrier(one, runtime.launches()[one.launch].kernel, quote) for one in runtime.departures())
    return next(filter(None, faults), None)


def call_unchecked(runtime: Runtime, function: Callable[[], Any]) -> Any:
    with _one_call_at_a_time:  # another thread's checks would take this one's accesses for their own
        try:
            return function()
        finally:
            Session().show(*runtime.take_printed())
