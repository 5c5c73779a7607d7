"""Probes of the gradients."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator

from ..tasks.signature import Shape
from . import inputs
from .agreement import CLOSE, ROUGH, USUAL, ReferenceRefused, differs, scale_of
from .backward import Backward
from .causes.magnitudes import out_of_range
from .causes.numbers import by_numbers, where_it_is_right
from .causes.sizes import by_shape
from .failure import Failure
from .findings import fragile, wrong
from .inputs import Case
from .layout_probes import OTHER_DTYPES, in_both_dtypes, worst_of
from .length_probes import all_odd
from .lengths import Lengths
from .report import Finding
from .runner import Runner

# Besides the ordinary ones: a row wider than a block, and more rows than a block has threads.
_SHAPES = [(33, 65), (2, 1030), (1030, 3)]
_FAR = [-100.0, 100.0]  # exp overflows a float32 from 89 on
_ROUND = [0.0, 1.0, -1.0]  # where pieces of a formula meet, and 0 / 0 lurks


def gradient(runner: Runner) -> Iterator[Finding | str]:
    problem, is_resizable = runner.problem, runner.signature.is_resizable
    if not problem.task.has_gradient:
        return
    cases = [problem.case((3, 8)), *runner.ordinary, *map(problem.case, _SHAPES)] if is_resizable else runner.ordinary
    approximation, layouts_tried = None, 0
    for number, case in enumerate([*cases, *filter(None, [all_odd(Lengths(runner))])]):
        if runner.attempt_if_accepted(case):
            continue
        try:
            backward = Backward(runner, case)
        except ReferenceRefused:
            if number == 0:
                raise
            continue
        if missing := backward.missing():
            # A solution file is for inference, and any gradient that it has is by chance.
            is_silent = missing.kind == "gradient" and not runner.isolation
            yield wrong(missing, "gradient") if is_silent else fragile(missing, "no-gradient")
            return
        close = CLOSE if runner.tolerance == USUAL else runner.tolerance
        if failure := runner.attempt_if_accepted(backward.weighted, close, derived=backward.derived):
            if far := runner.attempt_if_accepted(backward.weighted, derived=backward.derived):
                cause = _cause(runner, far)
                yield wrong(dataclasses.replace(far, kind=None) if far.kind == "shape" else far, "gradient", cause)
                return
            approximation = approximation or failure
        if not layouts_tried and (large := runner.attempt_if_accepted(backward.scaled(-128), derived=backward.derived)):
            yield wrong(large, "gradient", "It is right until the incoming gradient is multiplied by -128.")
            return
        if (layouts_tried := layouts_tried + 1) <= 2:
            yield from _other_layouts(runner, backward)
    if approximation:
        yield fragile(approximation, "approximation", by_numbers(runner, approximation))
    if is_resizable:
        yield from _at_round_numbers(runner)
        with contextlib.suppress(ReferenceRefused):
            if not _attempt(runner, batch := problem.case((2, 3, 8))) and len(batch.shape) == 3:
                yield from _other_layouts(runner, Backward(runner, batch))
    if runner.signature.is_elementwise:
        yield from _far_from_zero(runner)


def in_other_dtypes(runner: Runner) -> Iterator[Finding | str]:
    own = runner.signature.main.dtype
    for dtype in (one for one in OTHER_DTYPES if one != own and not runner.signature.main.is_labels):
        for usual, case in in_both_dtypes(runner, dtype)[-1:]:
            with contextlib.suppress(ReferenceRefused):
                failure = _attempt(runner, case)
                if failure and failure.derived and not _attempt(runner, usual):
                    cause = f"The gradient is right in {str(own).removeprefix('torch.')}."
                    yield from worst_of(runner, [failure], "dtype", cause)


def _attempt(runner: Runner, case: Case) -> Failure | None:
    """Forward, and then backward."""
    if failure := runner.attempt(case):
        return failure
    backward = Backward(runner, case)
    return runner.attempt(backward.weighted, derived=backward.derived)


def _cause(runner: Runner, failure: Failure) -> str | None:
    def cases(shape: Shape) -> list[Case]:
        return [runner.problem.case(shape, inputs.wave(size)) for size in (4, -4)]

    pattern = " ".join(filter(None, [by_numbers(runner, failure), where_it_is_right(runner, failure)]))
    return pattern or by_shape(runner, failure, cases, functools.partial(_attempt, runner))


def _other_layouts(runner: Runner, backward: Backward) -> Iterator[Finding]:
    # Under a gradient of ones, a softmax's is 0 everywhere, and that is no scale for its roundings.
    usual = runner.expected(runner.arguments(backward.weighted), backward.derived).wanted
    derived = dataclasses.replace(backward.derived, scales=list(map(scale_of, usual)))
    for number, (case, names) in enumerate(backward.in_other_layouts()):
        failure = runner.attempt_if_accepted(case, derived=derived)
        if failure and runner.attempt_if_accepted(case.followed_by(".contiguous()", *names), derived=derived):
            yield wrong(failure, "gradient")
        elif failure:
            cause = f"It is right on a contiguous copy of {' and '.join(names)}."
            cause += " y.sum().backward() sends an expanded one like this." * (number == 0)
            yield from worst_of(runner, [failure], "gradient-view", cause)


def _at_round_numbers(runner: Runner) -> Iterator[Finding]:
    for number, point in itertools.product(range(len(runner.signature.generated)), _ROUND):
        with contextlib.suppress(ReferenceRefused):
            at, *beside = (_with_value(runner, number, point + step) for step in (0, -1e-4, 1e-4))
            failure = _attempt(runner, at)
            if failure and failure.derived and _is_smooth(runner, at, beside):
                is_alone = not any(_attempt(runner, one) for one in beside)
                cause = f"The reference is smooth at {point:g}, and the gradient is right on both sides of it."
                yield wrong(failure, "gradient", cause if is_alone else None)
                return


def _with_value(runner: Runner, number: int, value: float) -> Case:
    if runner.signature.is_elementwise:
        pattern = inputs.only_for(number, inputs.constants([value]), inputs.constants([1.5]))
    else:
        pattern = inputs.only_for(number, lambda shape, _: inputs.with_column(0, value)(shape, 0), inputs.wave())
    return runner.problem.case((1, 8), pattern, plain=runner.signature.is_elementwise)


def _is_smooth(runner: Runner, at: Case, beside: list[Case]) -> bool:
    backwards = (Backward(runner, case) for case in (at, *beside))
    there, *near = (runner.expected(runner.arguments(one.weighted), one.derived).wanted for one in backwards)
    pairs = (pair for gradients in near for pair in zip(gradients, there, strict=True))
    return not any(not b.isfinite().all() or differs(a, b, ROUGH, scale_of(b) + 1, b.dtype).any() for a, b in pairs)


def _far_from_zero(runner: Runner) -> Iterator[Finding]:
    """A value can survive an overflow, as in 1 / (1 + exp(100)), where its derivative does not."""
    for number, value in itertools.product(range(len(runner.signature.generated)), _FAR):
        case = runner.problem.case((1, 8), inputs.only_for(number, inputs.constants([value]), inputs.constants([1.5])))
        with contextlib.suppress(ReferenceRefused):
            if runner.attempt(case, runner.rough):
                continue  # the probe of extreme values reports that
            backward = Backward(runner, case)
            if failure := runner.attempt(backward.weighted, runner.rough, derived=backward.derived):
                yield fragile(failure, "extreme", out_of_range(runner, failure, _with_value(runner, number, 1.0)))
                return
