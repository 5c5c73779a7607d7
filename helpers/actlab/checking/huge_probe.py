"""Tensors of billions of elements: for real on a GPU, and on the emulator by running a grid's two ends."""

import contextlib
import math
import mmap
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..common.errors import KernelError
from ..emulator.redzones import ALLOCATORS, REDZONE_BYTES, RedzoneAllocations, span, within
from ..emulator.session import Call, Session
from .causes import fragile, wrong
from .report import Finding
from .runner import ROUGH, Miss, Missed, Trial

_WIDTH = 4096
_BELOW_31_BITS, _ABOVE_32_BITS = 393216, (1 << 20) + 1  # rows
_LARGE = 1 << 26  # elements that PyTorch's own operators must not be let loose on


class _TooLarge(Exception):
    pass


def billions(trial: Trial) -> Iterator[Finding | str]:
    untried = "more than 2^31 elements"
    if not trial.problem.is_elementwise or not (trial.was_emulated or (trial.isolated and trial.device.type == "cuda")):
        yield untried
        return
    for rows in (_BELOW_31_BITS, _ABOVE_32_BITS):
        line = trial.problem.line(f"torch.ones({rows}, {_WIDTH}){{to}}", True)
        trial.announce(trial.shown(line))
        try:
            miss = _sampled(trial, line, rows) if trial.was_emulated else _on_gpu(trial, line, rows)
        except _TooLarge:
            yield untried
            return
        if miss:
            is_capped = rows == _BELOW_31_BITS and miss.kind in (None, "unwritten")
            yield wrong(Miss(miss.line, miss.message), "large-size") if is_capped else fragile(miss, "32-bit-index")
            return


def _arguments(trial: Trial, x: Tensor) -> dict[str, Tensor]:
    return {"x": x} | {name: x.new_zeros(_WIDTH) for name in trial.problem.task.row_arguments}


def _on_gpu(trial: Trial, line: str, rows: int) -> Miss | None:
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 3.2 * 4 * rows * _WIDTH:
        raise _TooLarge
    arguments = _arguments(trial, torch.ones(rows, _WIDTH, device="cuda"))
    try:
        with trial.guarded(line):
            got = trial.problem.functions(arguments["x"])[0](*arguments.values())
    except Missed as missed:
        return missed.miss
    for start in (0, rows // 2, rows - 1):
        part = arguments | {"x": arguments["x"][start : start + 1]}
        if miss := trial.compare(line, part, got[start : start + 1], ROUGH):
            return Miss(
                miss.line,
                miss.message.replace("y[0,", f"y[{start},").partition(". ")[0] + ".",
                None,
                miss.got,
                miss.wanted,
            )
    return None


def _sampled(trial: Trial, line: str, rows: int) -> Miss | None:
    arguments = _arguments(trial, _untouched(torch.empty(rows, _WIDTH, device="meta")))
    try:
        with Session(edge_blocks=1, access_limit=1 << 20) as session, _UntouchedAllocations(lambda *_: None):
            trial.problem.functions(arguments["x"])[0](*arguments.values())
    except KernelError as error:
        if error.kind == "too-large":
            raise _TooLarge from None
        return Miss(trial.shown(line), str(error), error.kind)
    except Exception:
        raise _TooLarge from None
    if len(session.launches) != 1:
        raise _TooLarge
    shortfall = _shortfall(next(call for call in session.calls if call.launches), rows * _WIDTH)
    return Miss(trial.shown(line), shortfall) if shortfall else None


def _shortfall(call: Call, elements: int) -> str | None:
    """No block does more than the first, so the first and the last tell whether a grid covers its output."""
    blocks = math.prod(call.launches[0].grid)
    writes = call.accesses[call.accesses["is_write"] == 1]
    first = writes[writes["block"] == 0]
    first_count = int(first["bytes"].sum()) // 4
    if first_count * blocks < elements:
        return f"Its {blocks:,} blocks write at most {first_count * blocks:,} of {elements:,} elements."
    is_one_stretch = int((first["offset"] + first["bytes"]).max()) == 4 * first_count
    last = writes[writes["block"] == blocks - 1]
    if is_one_stretch and len(last) and int(last["offset"].max()) // 4 < elements // 2:
        return f"Its last block writes element {int(last['offset'].min()) // 4:,} of {elements:,}: the index wrapped."
    return None


def _untouched(like: Tensor) -> Tensor:
    """Zeros that take memory only where they are touched."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    try:
        pages = mmap.mmap(-1, span(like) + 2 * REDZONE_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    except OSError:
        raise _TooLarge from None
    with contextlib.suppress(OSError):  # a system without huge pages refuses
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return within(torch.frombuffer(pages, dtype=torch.uint8), like)


class _UntouchedAllocations(RedzoneAllocations):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.overloadpacket in {*ALLOCATORS, torch.ops.aten.zeros_like, torch.ops.aten.zeros}:
            like = func(*tree_map_only(Tensor, lambda tensor: tensor.to("meta"), args), **kwargs | {"device": "meta"})
            if like.numel() > _LARGE:
                return _untouched(like)
        is_large = any(isinstance(value, Tensor) and value.numel() > _LARGE for value in tree_leaves((args, kwargs)))
        if is_large and func.namespace == "aten" and not func.is_view:
            raise _TooLarge
        return super().__torch_dispatch__(func, types, args, kwargs)
