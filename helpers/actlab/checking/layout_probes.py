"""Probes that keep values and sizes ordinary, and vary how the tensors lie in memory."""

import math
from collections.abc import Iterable, Iterator

import torch

from ..tasks.signature import Argument, Kind
from . import inputs
from .agreement import is_rounding_in_16_bits
from .failure import Failure
from .findings import fragile, in_another_form
from .inputs import Case, Layout
from .report import Finding
from .runner import Runner

OTHER_DTYPES = (torch.float16, torch.bfloat16, torch.float64, torch.float32)
_MATRIX_LAYOUTS: list[Layout] = [
    lambda make, shape: make(shape[::-1]) + ".T",
    lambda make, shape: make((shape[0], 2 * shape[1])) + "[:, ::2]",
    lambda make, shape: make((2 * shape[0], shape[1])) + "[::2]",
    lambda make, shape: make((1, shape[1])) + f".expand{shape}",
    lambda make, shape: make((shape[0], shape[1] + 4)) + "[:, 4:]",
]
# Of three and four dimensions, whose rows are unevenly spaced, as are heads that were cut from one projection.
_LAYOUTS_BY_RANK: dict[int, list[Layout]] = {
    3: [
        lambda make, s: make((s[0], s[1] + 2, s[2])) + f"[:, :{s[1]}]",
        lambda make, s: make((s[0], 3, *s[1:])) + "[:, 1]",
        lambda make, s: make((s[1], s[0], s[2])) + ".transpose(0, 1)",
    ],
    4: [
        lambda make, s: make((s[0], *s[2:], s[1])) + ".permute(0, 3, 1, 2)",
        lambda make, s: make((*s[:2], 3, *s[2:])) + "[:, :, 1]",
        lambda make, s: make((s[0], s[2], 3, s[1], s[3])) + "[:, :, 1].transpose(1, 2)",
        lambda make, s: make((s[0], s[1] + 1, *s[2:])) + "[:, 1:]",
    ],
}
_MOST_FOR_EACH_ARGUMENT = 1 << 16  # elements of an example


def views(runner: Runner) -> Iterator[Finding | str]:
    if not runner.signature.is_resizable and math.prod(runner.ordinary[0].shape) > _MOST_FOR_EACH_ARGUMENT:
        yield "views of so large an input"
    else:
        failures = _due_to(runner, _view_cases(runner), ".contiguous()")
        yield from worst_of(runner, failures, "view", "It is right on a contiguous copy of the same values.")


def worst_of(runner: Runner, failures: Iterable[Failure], kind: str, cause: str) -> Iterator[Finding]:
    """A refusal of one layout or dtype must not hide wrong numbers in the next."""
    for failure in failures:
        if (
            failure.numbers
            and is_rounding_in_16_bits(failure.numbers.got, failure.numbers.wanted)
            and kind in ("dtype", "accumulation")
        ):
            yield fragile(failure, kind, cause)
            continue
        yield in_another_form(failure, kind, cause, is_posed=bool(runner.isolation))
        if failure.kind != "raises" or runner.isolation:
            return


def _view_cases(runner: Runner) -> Iterator[Case]:
    problem, signature = runner.problem, runner.signature
    for rows in (2, 1024) if signature.is_resizable else ():
        if len(problem.fit((rows, 4))) == 2:
            yield from (problem.case((rows, 4), layout=layout) for layout in _MATRIX_LAYOUTS)
        for shape in ((3, min(rows, 64), 8), (2, 3, min(rows, 64), 8)):
            if len(problem.fit(shape)) == len(shape):
                yield from (problem.case(shape, layout=layout) for layout in _LAYOUTS_BY_RANK[len(shape)])
    plain = problem.case((3, 4)) if signature.is_resizable else runner.ordinary[0]
    for one in _tensors(runner):  # each alone, so that their layouts differ from one another
        yield from (plain.followed_by(layout, one.name) for layout in inputs.layouts_of(one.shape(plain.shape)))


def offset_views(runner: Runner) -> Iterator[Finding | str]:
    if runner.device.type == "cuda" and not (runner.isolation or runner.was_emulated):
        yield "misaligned views, which could cost this process its GPU (`actlab check FILE` tries them)"
        return
    failures = _due_to(runner, _offset_cases(runner), ".clone()")
    yield from worst_of(runner, failures, "offset-view", "It is right on a copy, which starts at an aligned address.")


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
    if runner.signature.main.is_labels:
        return
    for dtype in (one for one in OTHER_DTYPES if one != own):
        for usual, case in in_both_dtypes(runner, dtype):
            if not (failure := runner.attempt_if_accepted(case)) or runner.attempt_if_accepted(usual):
                continue
            if failure.kind == "shape" and not runner.attempt_if_accepted(case, in_any_dtype=True):
                yield fragile(failure, "dtype", "Its values are right.")
                break
            yield from worst_of(runner, [failure], "dtype", f"It is right in {str(own).removeprefix('torch.')}.")
            break


def in_both_dtypes(runner: Runner, dtype: torch.dtype) -> list[tuple[Case, Case]]:
    """In the main tensor's own, and in that one."""
    signature, other = runner.signature, runner.signature.in_dtype(dtype)
    if not signature.is_resizable:
        is_small = math.prod(runner.ordinary[0].shape) <= _MOST_FOR_EACH_ARGUMENT and not runner.isolation
        return [(inputs.example(signature), inputs.example(other))] * is_small
    shapes = map(runner.problem.fit, ((8,), inputs.SAFE_SHAPE))
    return [(inputs.build(signature, shape), inputs.build(other, shape)) for shape in shapes]


def accumulation(runner: Runner) -> Iterator[Finding | str]:
    """A sum that is kept in 16 bits stops growing, which only a long one shows."""
    if runner.signature.is_elementwise:
        return
    short, long = runner.problem.fit((2, 8)), runner.problem.fit((1, 1 << 16))
    has_the_digits = False
    for dtype in (torch.bfloat16, torch.float16):
        narrow = runner.signature.in_dtype(dtype)
        if runner.attempt_if_accepted(inputs.build(narrow, short, inputs.uneven)):
            continue
        failure = runner.attempt_if_accepted(inputs.build(narrow, long, inputs.uneven))
        if not (failure and failure.numbers):
            has_the_digits = not failure
            continue
        if runner.attempt_if_accepted(inputs.build(runner.signature, long, inputs.uneven)):
            return
        if has_the_digits:  # so it has met a limit, float16's largest number
            yield fragile(failure, "accumulation", "It is right in bfloat16, which has fewer digits and a wider range.")
        else:
            cause = f"It is right on rows of {short[-1]} in this dtype, and on this row in float32."
            yield from worst_of(runner, [failure], "accumulation", cause)
            has_the_digits = is_rounding_in_16_bits(failure.numbers.got, failure.numbers.wanted)


def _tensors(runner: Runner) -> list[Argument]:
    return [one for one in runner.signature.arguments if one.kind is not Kind.NUMBER]


def _due_to(runner: Runner, cases: Iterable[Case], made_ordinary: str) -> Iterator[Failure]:
    """A failure counts only if the same values in ordinary tensors come out right."""
    names = [one.name for one in _tensors(runner)]
    for case in cases:
        failure = runner.attempt_if_accepted(case)
        if failure and not runner.attempt_if_accepted(case.followed_by(made_ordinary, *names)):
            yield failure
