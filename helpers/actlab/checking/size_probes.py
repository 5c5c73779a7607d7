"""Probes that keep the values ordinary and vary size and rank."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator

import torch

from ..common.errors import BuildError
from ..tasks.signature import Shape, Structure
from . import inputs, sampled_probes
from .agreement import Unjudgeable
from .causes.sizes import by_shape
from .failure import ContextLost, Failure
from .findings import at_a_size, fragile, in_another_form
from .inputs import Case
from .problem import example_fits
from .report import WRONG, Finding
from .runner import Runner

_SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 31, 33, 255, 257, 1000, 1023, 1025, 4099]
_RANKS = [(1, 7), (7, 1), (3, 5), (3, 8), (2, 3, 5), (2, 3, 4, 5), (33, 65), (2, 1030), (65539,)]
_WIDTHS = [size + change for size in (32, 128, 256, 512, 1024) for change in (-1, 0, 1)] + [2049, 4099]
_MANY_ROWS = (1030, 8)  # more than a block has threads
_LONG, _LONG_SHAPES = 65537, [(0,), (1, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0)]  # before the width; 0 is the long one
_WIDEST = (2, _LONG * 256)
_LARGE = [(1 << 20) + 4096, (1 << 24) + 4096]  # whole blocks, so that only the size can be at fault
_LARGE_ON_GPU = [(1 << 26) + 4096, (1 << 28) + 4096]
_LARGE_WIDTH = 1024
_STEPS_FOR_ONE_RUN = 2e8  # a few seconds of the emulator


def sizes(runner: Runner) -> Iterator[Finding | str]:
    seen: set[str | None] = set()
    last_good, work = 0, {}
    for shape in [*((size,) for size in _SIZES), *_RANKS, *_row_shapes(runner)]:
        failure = _attempt_patterns(runner, shape)
        if failure and (kind := "refusal" if failure.is_a_refusal else failure.kind) not in seen:
            smallest = _bisect(runner, last_good, shape[0], failure) if len(shape) == 1 else failure
            yield at_a_size(smallest, "size", cause_by_shape(runner, smallest))
            seen.add(kind)
        if failure and failure.kind == "hang":
            return
        work[shape] = runner.steps_an_element
        # Larger sizes would take hours, here and on a GPU.
        if shape == (1023,) and runner.signature.is_elementwise and work[shape] > max(255, 2 * work[255,]):
            message = "The work for each element grows with the number of elements."
            yield fragile(Failure(runner.problem.case(shape).line(runner.device), message), "repeated-work")
            return
        last_good = shape[0] if len(shape) == 1 and not failure else last_good
    if seen <= {"refusal"}:
        yield from _long_dimensions(runner)


def within_what_it_takes(runner: Runner) -> tuple[Runner, list[Finding]]:
    """A candidate that refuses the checker's usual shape, and takes the example's, is held to that width or shape."""
    problem, signature = runner.problem, runner.signature
    if not (signature.has_example and signature.is_resizable and example_fits(signature, runner.device)):
        return runner, []
    one_width = dataclasses.replace(signature, width=signature.main.example.shape[-1])
    one_shape = dataclasses.replace(signature, structure=Structure.OPAQUE, is_resizable=False)
    with contextlib.suppress(BuildError, Unjudgeable, ContextLost, torch.OutOfMemoryError), torch.no_grad():
        refusal = runner.attempt(runner.ordinary[0])
        if not (refusal and refusal.is_a_refusal):
            return runner, []
        elsewhere = [one for one in sizes(runner) if isinstance(one, Finding) and one.level == WRONG]
        for narrower in (one_width, one_shape):
            problem.signature = narrower
            runner = Runner(problem, runner.device, None, runner.tolerance)
            if not ((again := runner.attempt(runner.ordinary[0])) and again.is_a_refusal):
                return runner, [*elsewhere, fragile(refusal, "refused-size")]
    return runner, []


def cause_by_shape(runner: Runner, failure: Failure) -> str | None:
    return by_shape(runner, failure, functools.partial(_cases, runner), runner.attempt)


def _row_shapes(runner: Runner) -> list[Shape]:
    """Widths below, at and above each usual block, counted in the columns of the result."""
    signature = runner.signature
    if signature.is_elementwise:
        return []
    shapes = [*((3, width * signature.width_step) for width in _WIDTHS), _MANY_ROWS]
    return list(dict.fromkeys(map(runner.problem.fit, shapes)))


def _attempt_patterns(runner: Runner, shape: Shape) -> Failure | None:
    return next(filter(None, map(runner.attempt_if_accepted, _cases(runner, shape))), None)


def _cases(runner: Runner, shape: Shape) -> list[Case]:
    # Both signs, so that each element is wanted nonzero at least once.
    patterns = [inputs.wave(), *([inputs.wave(-4)] if math.prod(shape) < 2000 else [])]
    if not runner.signature.is_elementwise and shape[-1] > 8:
        patterns[1:] = inputs.uneven, inputs.with_column(-1, 9.0)  # so that a row's last element is missed if dropped
    return [runner.problem.case(shape, one) for one in patterns]


def _long_dimensions(runner: Runner) -> Iterator[Finding | str]:
    """A grid holds only 65,535 blocks along y and z, which a kernel may have given to any dimension."""
    problem = runner.problem
    width = 2 if runner.signature.is_elementwise else 8  # among so many narrower rows, some have no spread at all
    pairs = [
        (problem.case(_with_length((*shape, width), 512)), problem.case(_with_length((*shape, width), _LONG)))
        for shape in _LONG_SHAPES
    ]
    for shorter, case in {case.shape: (shorter, case) for shorter, case in pairs}.values():
        failure = runner.attempt_if_accepted(shorter)
        cause = None if failure else f"It is right on shape {shorter.shape}."
        if not failure and _is_affordable(runner, math.prod(case.shape), _STEPS_FOR_ONE_RUN / 8):
            failure = runner.attempt_if_accepted(case)
        elif not failure:
            yield f"the values of {_LONG:,} rows"
            failure = sampled_probes.grid_failure(runner, shorter, case)
        if failure:
            yield at_a_size(failure, "size", cause)
            if not failure.is_a_refusal:
                return


def widest_row(runner: Runner) -> Iterator[Finding | str]:
    """A grid along y runs out here too, if it is given the blocks of a row."""
    problem = runner.problem
    is_free = runner.signature.structure is not Structure.OPAQUE and problem.fit(_WIDEST) == _WIDEST
    if is_free and (failure := sampled_probes.grid_failure(runner, problem.case((2, 4096)), problem.case(_WIDEST))):
        yield at_a_size(failure, "large-size")


def _with_length(shape: Shape, length: int) -> Shape:
    return tuple(size or length for size in shape)


def wide_layers(runner: Runner) -> Iterator[Finding | str]:
    for width, columns in runner.problem.wide_layers.items():
        if failure := runner.attempt_if_accepted(inputs.build(runner.signature, (2, width))):
            yield at_a_size(
                dataclasses.replace(failure, message=f"With {columns} output features: {failure.message}"), "size"
            )
            return


def large_sizes(runner: Runner) -> Iterator[Finding | str]:
    last_good = 1 << 15
    if runner.attempt_if_accepted(_of_size(runner, last_good)):
        return  # already wrong at this size
    # A float32 sum of many more terms is wrong in some orders, so one that spans the whole tensor stops here.
    is_opaque = runner.signature.structure is Structure.OPAQUE
    for size in _LARGE[:1] if is_opaque else _LARGE + (_LARGE_ON_GPU if runner.device.type == "cuda" else []):
        in_rows = _in_rows(runner, size)
        is_slow = runner.device.type == "cpu" and size > _LARGE[0] and len(in_rows.shape) == 2
        if is_slow and _is_affordable(runner, size, 20 * _STEPS_FOR_ONE_RUN) and runner.is_right_at_both_ends(in_rows):
            yield f"the middle blocks of a launch on more than {last_good:,} elements"
            return
        if is_slow and runner.attempt_if_accepted(_of_size(runner, 1 << 15)):  # which counts the work of a whole run
            return
        if not _is_affordable(runner, size):
            yield f"a full run on {size:,} elements"
            return
        if failure := runner.attempt_if_accepted(_of_size(runner, size)):
            failure = _bisect(runner, last_good, size, failure)
            cause = _beside_a_smaller_one(runner, failure, last_good)
            failure = dataclasses.replace(failure, kind=None) if failure.kind == "unwritten" else failure
            yield at_a_size(failure, "large-size", cause)
            return
        last_good = size


def _beside_a_smaller_one(runner: Runner, failure: Failure, good: int) -> str | None:
    """`good` is a size at which it is right."""
    size = math.prod(failure.case.shape) if failure.case else 0
    smaller = next(
        (
            one
            for one in (size - 4096, size // 2)
            if one > good and not runner.attempt_if_accepted(_of_size(runner, one))
        ),
        None,
    )
    if smaller is None and runner.attempt_if_accepted(_of_size(runner, good)):
        return None
    grids = [one.grid for one in runner.launches]
    is_capped = len(grids) == 1 and grids == [one.grid for one in failure.launches]
    capped = f", and launches {math.prod(grids[0]):,} blocks for both sizes" if is_capped else ""
    return f"It is right on {math.prod(_of_size(runner, smaller or good).shape):,} elements{capped}."


def empty(runner: Runner) -> Iterator[Finding | str]:
    nothing = runner.problem.case((0, 4), lambda shape, _: f"torch.empty({', '.join(map(str, shape))})")
    if failure := runner.attempt_if_accepted(nothing):
        yield fragile(failure, "empty")
    for value in (-1.0, 1.0) if runner.signature.is_elementwise and runner.problem.fit(()) == () else ():
        scalar, vector = (runner.problem.case(shape, inputs.constants([value]), plain=True) for shape in ((), (1,)))
        if (failure := runner.attempt_if_accepted(scalar)) and not runner.attempt_if_accepted(vector):
            cause = "It is right on the same value in one dimension."
            yield in_another_form(failure, "scalar", cause, is_posed=bool(runner.isolation))


def _of_size(runner: Runner, size: int) -> Case:
    """In one row if it is small, or if rows do not matter."""
    if runner.signature.structure is not Structure.ROW_WISE or size < 1 << 15:
        return runner.problem.case((size,))
    return _in_rows(runner, size)


def _in_rows(runner: Runner, size: int) -> Case:
    width = runner.problem.fit((2, _LARGE_WIDTH))[-1]
    return runner.problem.case((-(-size // width), width))


def _is_affordable(runner: Runner, elements: int, steps: float = _STEPS_FOR_ONE_RUN) -> bool:
    """On a GPU by its free memory, and on a CPU by the work that the last run took."""
    if runner.device.type == "cuda":
        torch.cuda.empty_cache()
        tensors = 8 + 4 * (len(runner.signature.generated) + runner.signature.results)
        return tensors * runner.signature.main.dtype.itemsize * elements < torch.cuda.mem_get_info()[0]
    return elements <= _LARGE[-1] + 65536 and runner.steps_an_element * elements < steps


def _bisect(runner: Runner, good: int, bad: int, failure: Failure) -> Failure:
    """The smallest size between the two that fails in the same way, as far as a few large runs can tell."""
    elements_left = 1 << 25 if runner.device.type == "cuda" else 1 << 22
    while bad - good > 1 and failure.kind != "hang":
        middle = (good + bad) // 2
        if bad > 1 << 16:  # stay on whole blocks, clear of any fault with tails
            middle = max(good + 4096, middle // 4096 * 4096)
        elements_left -= middle
        if middle >= bad or elements_left < 0:
            break
        smaller = runner.attempt_if_accepted(_of_size(runner, middle))
        if smaller and smaller.kind == failure.kind:
            bad, failure = middle, smaller
        else:
            good = middle
    return failure
