"""Inputs too large to emulate in full. Only a grid's first and last block run, which shows whether it is complete."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..common.errors import KernelError
from ..emulator.redzones import ALLOCATORS, RedzoneAllocations, as_output, call_kernel, untouched_like
from ..emulator.session import Call, Session
from ..operators.gradients import as_tuple
from ..tasks.signature import Shape, Structure
from .failure import CallFailed, Failure
from .findings import at_a_size, fragile
from .inputs import Case
from .report import Finding
from .runner import Runner

_WIDTH = 4096
_BELOW_31_BITS, _ABOVE_32_BITS = 393216, (1 << 20) + 1  # rows
_BELOW = f"It has no such fault on {_BELOW_31_BITS * _WIDTH:,} elements, which a 32-bit index can count."
_LARGE = 1 << 26  # elements that PyTorch's own operators must not be let loose on


class _CannotTell(Exception):
    pass


def billions(runner: Runner) -> Iterator[Finding | str]:
    signature, untried = runner.signature, "more than 2^31 elements"
    can_grow = signature.structure is not Structure.OPAQUE and runner.problem.fit((2, _WIDTH)) == (2, _WIDTH)
    can_run = runner.was_emulated or (runner.isolation and runner.device.type == "cuda")
    if not (can_grow and can_run) or signature.has_labels:
        yield untried
        return

    def case(rows: int) -> Case:
        return runner.problem.case((rows, _WIDTH), lambda shape, _: f"torch.ones{shape}", plain=True)

    for rows in (_BELOW_31_BITS, _ABOVE_32_BITS):
        runner.announce(case(rows).line(runner.device))
        try:
            failure = (
                _sampled(runner, case(64), case(rows), _zeros) if runner.was_emulated else _on_gpu(runner, case(rows))
            )
        except _CannotTell:
            yield untried
            return
        if failure:
            is_capped = rows == _BELOW_31_BITS and failure.kind in (None, "unwritten", "bad-launch")
            kind = "bad-launch" if failure.kind == "bad-launch" else None
            yield (
                at_a_size(Failure(failure.line, failure.message, kind), "large-size")
                if is_capped
                else fragile(failure, "32-bit-index", _BELOW if rows == _ABOVE_32_BITS else None)
            )
            return


def grid_failure(runner: Runner, small: Case, large: Case) -> Failure | None:
    """`small` is a case like `large` on which the candidate is right."""
    arguments_for = Runner.arguments if runner.signature.has_labels else _zeros
    if not runner.was_emulated or math.prod(large.shape) > (1 << 22 if runner.signature.has_labels else _LARGE):
        return None
    try:
        return _sampled(runner, small, large, arguments_for)
    except _CannotTell:
        return None


def _zeros(runner: Runner, case: Case) -> dict[str, Any]:
    def zeros(shape: Shape, dtype: torch.dtype) -> Tensor:
        return _untouched(torch.empty(shape, dtype=dtype, device="meta"))

    narrow = runner.arguments(runner.problem.case((1, min(case.shape[-1], _WIDTH)), plain=True), torch.device("cpu"))
    generated = [one for one in runner.signature.arguments if one.is_generated]
    return narrow | {one.name: zeros(one.shape(case.shape), one.dtype) for one in generated}


def _on_gpu(runner: Runner, case: Case) -> Failure | None:
    signature = runner.signature
    torch.cuda.empty_cache()
    tensors = 1.2 + len(signature.generated) + signature.results
    if torch.cuda.mem_get_info()[0] < tensors * signature.main.dtype.itemsize * math.prod(case.shape):
        raise _CannotTell
    with runner.device:
        arguments = case.values(signature)
    arguments |= runner.problem.weights(runner.main(arguments))
    try:
        with runner.watching(case):
            got = runner.problem.functions(runner.main(arguments))[0](*arguments.values())
    except CallFailed as failed:
        return failed.failure
    for row in (0, case.shape[0] // 2, case.shape[0] - 1):
        part = arguments | {
            one.name: arguments[one.name][row : row + 1] for one in signature.arguments if one.follows_rows
        }
        results = tree_map_only(Tensor, operator.itemgetter(slice(row, row + 1)), got)
        if failure := runner.compare(case, part, runner.expected(part), results):
            message = f"In row {row:,}, it gives {failure.got}, wanted {failure.wanted}."
            message = f"Row {row:,} was never written." if failure.kind == "unwritten" else message
            return Failure(failure.line, message, None, failure.got, failure.wanted)
    return None


def _sampled(
    runner: Runner, small: Case, large: Case, arguments_for: Callable[[Runner, Case], dict[str, Any]]
) -> Failure | None:
    if _run_two_blocks(runner, small, arguments_for(runner, small)):
        raise _CannotTell  # it is right there, so it does not write each element once, as is assumed below
    return _run_two_blocks(runner, large, arguments_for(runner, large))


def _run_two_blocks(runner: Runner, case: Case, arguments: dict[str, Any]) -> Failure | None:
    line, candidate = case.line(runner.device), runner.problem.functions(runner.main(arguments))[0]
    allocations = _UntouchedAllocations(
        lambda *_: None, runner.isolation.call_operator if runner.isolation else call_kernel
    )
    try:
        with Session(edge_blocks=1, access_limit=1 << 20, is_quiet=True) as session, allocations:
            result = as_tuple(candidate(*arguments.values()))[0]
    except KernelError as error:
        if error.kind == "too-large":
            raise _CannotTell from None
        return Failure(line, str(error), error.kind)
    except Exception:
        raise _CannotTell from None
    if len(session.launches) != 1:
        raise _CannotTell
    shortfall = _shortfall(next(call for call in session.calls if call.launches), result)
    return Failure(line, shortfall) if shortfall else None


def _shortfall(call: Call, result: Tensor) -> str | None:
    """No block does more than the first, so the first and the last tell whether a grid covers its output."""
    outputs = [index for index, region in enumerate(call.regions) if region.is_output]
    index = next((index for index in outputs if call.regions[index].start == result.data_ptr()), None)
    if index is None:
        raise _CannotTell
    blocks, size = math.prod(call.launches[0].grid), call.regions[index].item_size
    elements = call.regions[index].size // size
    writes = call.accesses[(call.accesses["is_write"] == 1) & (call.accesses["region"] == index)]
    first = writes[writes["block"] == 0]
    first_count = int(first["bytes"].sum()) // size
    if first_count * blocks < elements:
        return f"Its {blocks:,} blocks write at most {first_count * blocks:,} of {elements:,} elements."
    is_one_stretch = int((first["offset"] + first["bytes"]).max()) == size * first_count
    last = writes[writes["block"] == blocks - 1]
    if is_one_stretch and len(last) and int(last["offset"].max()) // size < elements // 2:
        return (
            f"Its last block writes element {int(last['offset'].min()) // size:,} of {elements:,}: the index wrapped."
        )
    return None


def _untouched(like: Tensor) -> Tensor:
    try:
        return untouched_like(like)
    except OSError:
        raise _CannotTell from None


class _UntouchedAllocations(RedzoneAllocations):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.overloadpacket in {*ALLOCATORS, torch.ops.aten.zeros_like, torch.ops.aten.zeros}:
            like = func(*tree_map_only(Tensor, lambda tensor: tensor.to("meta"), args), **kwargs | {"device": "meta"})
            if like.numel() > _LARGE:
                return as_output(_untouched(like))
        is_large = any(isinstance(value, Tensor) and value.numel() > _LARGE for value in tree_leaves((args, kwargs)))
        if is_large and func.namespace == "aten" and not func.is_view:
            raise _CannotTell
        return super().__torch_dispatch__(func, types, args, kwargs)
