"""Probes that keep values and sizes ordinary, and vary how the tensors lie in memory."""

import math
from collections.abc import Iterable, Iterator

import torch

from ..compiler import toolchain
from ..tasks.signature import Argument, Kind
from . import inputs
from .causes import fragile
from .failure import Failure
from .inputs import Case, Layout
from .report import Finding
from .runner import Runner

_MATRIX_LAYOUTS: list[Layout] = [
    lambda make, shape: make(shape[::-1]) + ".T",
    lambda make, shape: make((shape[0], 2 * shape[1])) + "[:, ::2]",
    lambda make, shape: make((2 * shape[0], shape[1])) + "[::2]",
    lambda make, shape: make((1, shape[1])) + f".expand{shape}",
    lambda make, shape: make((shape[0], shape[1] + 4)) + "[:, 4:]",
]
_MOST_FOR_EACH_ARGUMENT = 1 << 16  # elements of an example


def views(runner: Runner) -> Iterator[Finding | str]:
    if not runner.signature.is_resizable and math.prod(runner.ordinary[0].shape) > _MOST_FOR_EACH_ARGUMENT:
        yield "views of so large an input"
    elif failure := _first_due_to(runner, _view_cases(runner), ".contiguous()"):
        yield fragile(failure, "view")


def _view_cases(runner: Runner) -> Iterator[Case]:
    problem, signature = runner.problem, runner.signature
    for rows in (2, 1024) if signature.is_resizable else ():
        if len(problem.fit((rows, 4))) == 2:
            yield from (problem.case((rows, 4), layout=layout) for layout in _MATRIX_LAYOUTS)
        if len(problem.fit((2, 2, rows, 4))) == 4:
            yield problem.case(
                (2, 2, rows, 4), layout=lambda make, s: make((s[0], *s[2:], s[1])) + ".permute(0, 3, 1, 2)"
            )
    plain = problem.case((3, 4)) if signature.is_resizable else runner.ordinary[0]
    for one in _tensors(runner):  # each alone, so that their layouts differ from one another
        rank = len(one.shape(plain.shape))
        yield from (plain.followed_by(layout, one.name) for layout in (inputs.STEPPED, inputs.TRANSPOSED)[:rank])


def offset_views(runner: Runner) -> Iterator[Finding | str]:
    if runner.device.type == "cuda" and not (runner.isolation or runner.was_emulated):
        yield "misaligned views, which could cost this process its GPU (`actlab check FILE` tries them)"
        return
    if runner.device.type == "cpu" and runner.was_emulated and toolchain.host_compiler().is_clang:
        yield "the alignment of vector accesses, which clang hides from the emulator (g++ does not)"
    if failure := _first_due_to(runner, _offset_cases(runner), ".clone()"):
        yield fragile(failure, "offset-view")


def _offset_cases(runner: Runner) -> Iterator[Case]:
    def starting_at(offset: int) -> Layout:
        return lambda make, shape: make((math.prod(shape) + offset,)) + f"[{offset}:]{inputs.view(shape)}"

    for shape in ((8,), inputs.SAFE_SHAPE):
        yield from (runner.problem.case(shape, layout=starting_at(offset)) for offset in (1, 2))
    plain = runner.problem.case(inputs.SAFE_SHAPE)
    for one in _tensors(runner) if len(_tensors(runner)) > 1 else ():
        own = one.shape(plain.shape)
        yield plain.followed_by(f".flatten().roll(1).repeat(2)[1:{math.prod(own) + 1}]{inputs.view(own)}", one.name)


def dtypes(runner: Runner) -> Iterator[Finding | str]:
    own = runner.signature.main.dtype
    for shape in map(runner.problem.fit, ((8,), inputs.SAFE_SHAPE)):
        for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.float32):
            failure = dtype != own and runner.attempt_if_accepted(inputs.build(runner.signature.in_dtype(dtype), shape))
            if failure and not runner.attempt_if_accepted(inputs.build(runner.signature, shape)):
                yield fragile(failure, "dtype")
                return


def accumulation(runner: Runner) -> Iterator[Finding | str]:
    """A sum that is kept in 16 bits stops growing, which only a long one shows."""
    if runner.signature.is_elementwise:
        return
    short, long = runner.problem.fit((2, 8)), runner.problem.fit((1, 1 << 16))
    for dtype in (torch.bfloat16, torch.float16):
        narrow = runner.signature.in_dtype(dtype)
        if runner.attempt_if_accepted(inputs.build(narrow, short, inputs.uneven)):
            continue
        failure = runner.attempt_if_accepted(inputs.build(narrow, long, inputs.uneven))
        if (
            failure
            and failure.kind is None
            and not runner.attempt_if_accepted(inputs.build(runner.signature, long, inputs.uneven))
        ):
            yield fragile(failure, "accumulation")
            return


def _tensors(runner: Runner) -> list[Argument]:
    return [one for one in runner.signature.arguments if one.kind is not Kind.NUMBER]


def _first_due_to(runner: Runner, cases: Iterable[Case], made_ordinary: str) -> Failure | None:
    """A failure counts only if the same values in ordinary tensors come out right."""
    names = [one.name for one in _tensors(runner)]
    for case in cases:
        failure = runner.attempt_if_accepted(case)
        if failure and not runner.attempt_if_accepted(case.followed_by(made_ordinary, *names)):
            return failure
    return None
