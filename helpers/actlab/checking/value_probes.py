"""Probes that vary the values and keep the shape safe."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..tasks.signature import Shape
from . import inputs
from .agreement import CLOSE, RELATIVE, USUAL, Tolerance
from .causes import magnitudes
from .causes.numbers import by_numbers, where_it_is_right
from .failure import Failure
from .findings import fragile, wrong
from .inputs import SAFE_SHAPE, Case, Pattern
from .problem import example_fits
from .report import Finding
from .runner import Runner
from .size_probes import cause_by_shape

# Simplest first: the first that fails is the one reported.
_ORDINARY = [-1.0, 1.0, 0.0, -2.0, 2.0, -0.5, 0.5, -3.0, 3.0, -5.0, 5.0, -7.0, 7.0, -10.0, 10.0, -20.0, 20.0]
_EXTREME = [sign * size for size in (50.0, 100.0, 1e4, 1e10, 1e20, 3e38) for sign in (-1, 1)]
_TINY = [sign * size for size in (1e-8, 1e-6, 1e-5, 1e-4, 1e-12, 1e-20) for sign in (-1, 1)]
_EVERY_SCALE = [sign * size for size in (17.0, 12.0, 8.0, 0.1, 0.01, 3e-3, 9e-4, 3e-4, 1e-4, 1e-6) for sign in (-1, 1)]
_SHIFTS = [sign * size for size in (50.0, 100.0, 1e3, 1e4) for sign in (1, -1)]  # more would only measure rounding
_OTHERS = inputs.constants([1.5])
_FOUR_DIGITS = Tolerance(1e-4, 0.0)
_NON_FINITE = [math.nan, math.inf, -math.inf]


def values(runner: Runner) -> Iterator[Finding | str]:
    if runner.signature.is_resizable and not example_fits(runner.signature, runner.device):
        yield "the example itself, which is too large here"
    if runner.signature.has_labels:
        yield "other labels than the example's"
    if failure := _first_failure(runner, runner.tolerance):
        yield _explained(runner, failure)
    elif runner.signature.is_elementwise:
        for case in _each_tensor_in_turn(runner, _ORDINARY, inputs.wave(), with_weights=False):
            if (failure := runner.attempt_if_accepted(case, at_jumps=True)) and failure.numbers:
                smallest = _alone(runner, failure, runner.tolerance, at_jumps=True) or failure
                yield fragile(smallest, "kink", "The reference jumps exactly there, and this is its other side.")


def _explained(runner: Runner, failure: Failure) -> Finding:
    """The cause is always true of the input that is shown."""
    alone = _alone(runner, failure, runner.tolerance)
    if alone and alone.numbers and bool(alone.numbers.bad.all()):  # so the value is enough, wherever it stands
        is_near = runner.tolerance != runner.rough and not _first_failure(runner, runner.rough)
        near = "These values pass with tolerance=1e-2." if is_near else None
        return wrong(alone, "values", _joined(by_numbers(runner, failure), where_it_is_right(runner, failure), near))
    kind = "size" if failure.kind is None and _is_right_at_another_size(runner) else "values"
    smallest = alone or _shortest(runner, failure, runner.tolerance)
    for one in (smallest, failure)[: 1 + (smallest is not failure)]:
        if cause := _joined(cause_by_shape(runner, one), _of_negative_rows(runner, one), by_numbers(runner, one)):
            return wrong(one, kind, cause)
    return wrong(smallest, kind)


def _joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def _of_negative_rows(runner: Runner, failure: Failure) -> str | None:
    if runner.signature.is_resizable and failure.case == runner.problem.case(SAFE_SHAPE, inputs.negative):
        return "It is right on rows of both signs, and every value here is negative."  # those were tried before
    return None


def approximation(runner: Runner) -> Iterator[Finding | str]:
    if runner.tolerance == USUAL and (failure := _first_failure(runner, CLOSE)):
        yield fragile(_smallest(runner, failure, CLOSE), "approximation", by_numbers(runner, failure))


def settings(runner: Runner) -> Iterator[Finding | str]:
    for call, make_problem in runner.problem.variants.items():
        variant = Runner(make_problem(), runner.device, runner.isolation, runner.tolerance)
        if failure := _first_failure(variant, runner.tolerance):
            failure = _smallest(variant, failure, runner.tolerance)
            yield fragile(dataclasses.replace(failure, message=f"With {call}: {failure.message}"), "argument")
            return


def non_finite(runner: Runner) -> Iterator[Finding | str]:
    if not runner.signature.is_resizable:
        first_is_nan = '{}.flatten().index_fill(0, torch.tensor(0).to({}.device), float("nan")).view_as({})'
        can_be_nan = not runner.signature.main.is_labels and runner.signature.main.dtype.itemsize > 1
        if failure := can_be_nan and runner.attempt_if_accepted(
            inputs.example(runner.signature, first_is_nan), runner.rough
        ):
            yield fragile(failure, "non-finite")
        return
    in_a_row = [inputs.with_column(0, value) for value in _NON_FINITE]
    if failure := _special(runner, _NON_FINITE, in_a_row, runner.rough):
        yield fragile(failure, "non-finite")


def extreme(runner: Runner) -> Iterator[Finding | str]:
    if runner.signature.is_elementwise:
        if failure := _special(runner, _EXTREME, [], runner.rough):
            yield fragile(
                failure, "extreme", _cause_of_a_value(runner, failure, [1e1, 1e2, 1e3, 1e4], "the input does")
            )
        return
    plain = _rows(runner, inputs.wave())
    for shift in _SHIFTS:
        if failure := runner.attempt_if_accepted(_rows(runner, inputs.shifted(shift)), runner.rough):
            ladder = [math.copysign(size, shift) for size in (1, 10, 100, 1e3, 1e4)]
            why = magnitudes.out_of_range(runner, failure, plain) or magnitudes.lost_digits(
                runner, lambda amount: _rows(runner, inputs.shifted(amount)), ladder, "more is added"
            )
            yield fragile(failure, "extreme", _and(runner, plain, f"until {shift:,g} is added to them", why))
            return
    for column in (-1, 0):
        if failure := runner.attempt_if_accepted(_rows(runner, inputs.with_column(column, 100.0)), runner.rough):
            why = magnitudes.out_of_range(runner, failure, plain)
            yield fragile(failure, "extreme", _and(runner, plain, "without the 100", why))
            return


def near_zero(runner: Runner) -> Iterator[Finding | str]:
    if runner.signature.is_elementwise:
        is_strict = runner.tolerance.relative < RELATIVE.relative
        if failure := _special(
            runner, _TINY, [], RELATIVE if is_strict else Tolerance(10 * runner.tolerance.relative, 0)
        ):
            yield fragile(failure, "near-zero", _cause_of_a_small_value(runner, failure))
        return
    plain = _rows(runner, inputs.wave())
    for size in (1e-3, 1e-5, 0.0):
        pattern = inputs.wave(size) if size else inputs.constants([0.0])
        failure = runner.attempt_if_accepted(_rows(runner, pattern), runner.rough)
        is_a_tie = not size and failure and failure.numbers and not failure.numbers.got.is_floating_point()
        if failure and not is_a_tie:
            why = magnitudes.out_of_range(runner, failure, plain) or magnitudes.ignores_scale(runner, plain, failure)
            yield fragile(failure, "near-zero", _and(runner, plain, f"until they are scaled by {size / 4:g}", why))
            return


def relative(runner: Runner) -> Iterator[Finding | str]:
    """Every result to four digits, however small. Many good kernels give those up, so only an exercise asks."""
    for case in _each_tensor_in_turn(runner, _EVERY_SCALE, _OTHERS, with_weights=False):
        if failure := runner.attempt_if_accepted(case, _FOUR_DIGITS):
            failure = _smallest(runner, failure, _FOUR_DIGITS)
            large = _cause_of_a_value(runner, failure, [3, 6, 9, 12, 15], "the input does")
            yield fragile(failure, "near-zero", large or _cause_of_a_small_value(runner, failure))
            return


def _rows(runner: Runner, pattern: Pattern) -> Case:
    return runner.problem.case((2, SAFE_SHAPE[1]), pattern)


def _and(runner: Runner, plain: Case, until: str, why: str | None) -> str | None:
    return why if runner.attempt_if_accepted(plain) else f"It is right on these rows {until}. {why or ''}".rstrip()


def _cause_of_a_small_value(runner: Runner, failure: Failure) -> str | None:
    return _cause_of_a_value(runner, failure, [10.0**-power for power in range(1, 8)], "the input shrinks")


def _cause_of_a_value(runner: Runner, failure: Failure, sizes: Sequence[float], words: str) -> str | None:
    """For an elementwise function, along the input that is furthest from 1."""
    numbers = failure.numbers
    if not (numbers and numbers.inputs and failure.case):
        return None
    given = [x[numbers.bad][0].item() for x in numbers.inputs]
    chosen = max(range(len(given)), key=lambda number: abs(math.log(abs(given[number]) or 1)))

    def case_at(value: float, pattern: Callable[[float], Pattern] = lambda value: inputs.constants([value])) -> Case:
        return runner.problem.case(SAFE_SHAPE, inputs.only_for(chosen, pattern(value), _OTHERS), plain=True)

    def around(value: float) -> Case:
        """Many values, since a single one may be rounded kindly."""
        return case_at(value, lambda value: inputs.repeated([value * (1 + step / 37) for step in range(8)]))

    return (
        magnitudes.out_of_range(runner, failure, case_at(1.0))
        or magnitudes.lost_digits(runner, around, [math.copysign(size, given[chosen]) for size in sizes], words)
        or magnitudes.levels_off(runner, case_at, given[chosen])
    )


def _special(
    runner: Runner, special: Sequence[float], in_a_row: Sequence[Pattern], tolerance: Tolerance
) -> Failure | None:
    """An elementwise function gets all the values at once. In any other, one would hide the next."""
    if runner.signature.is_elementwise:
        cases = _each_tensor_in_turn(runner, special, _OTHERS, with_weights=bool(tolerance.of_scale))
    else:
        cases = [_rows(runner, pattern) for pattern in in_a_row]
    failure = next(filter(None, (runner.attempt_if_accepted(case, tolerance) for case in cases)), None)
    return failure and _smallest(runner, failure, tolerance)


def _each_tensor_in_turn(
    runner: Runner, special: Sequence[float], others: Pattern, *, with_weights: bool
) -> list[Case]:
    count, pattern = len(runner.signature.generated), inputs.repeated(special)
    patterns = [inputs.only_for(number, pattern, others) for number in range(count)] + [pattern] * (count > 1)
    cases = (
        runner.problem.case(SAFE_SHAPE, one, plain=plain) for plain in (True, not with_weights) for one in patterns
    )
    return list({case.line(runner.device): case for case in cases}.values())


def _first_failure(runner: Runner, tolerance: Tolerance) -> Failure | None:
    if runner.signature.is_elementwise:
        for case in _each_tensor_in_turn(runner, _ORDINARY, inputs.wave(), with_weights=False):
            failure = runner.attempt_if_accepted(case, tolerance)
            if failure and failure.kind is None:
                return failure
    first, *others = runner.ordinary
    failures = (runner.attempt_if_accepted(case, tolerance) for case in others)
    return runner.attempt(first, tolerance) or next(filter(None, failures), None)


def _is_right_at_another_size(runner: Runner) -> bool:
    """A row of the safe width may be more than a kernel's block can take, and then the formula is not to blame."""
    signature, problem = runner.signature, runner.problem

    def is_right(shape: Shape) -> bool:
        return not any(runner.attempt_if_accepted(problem.case(shape, one)) for one in problem.ordinary_patterns)

    others = [] if signature.is_elementwise else [(16, 8)]
    if signature.has_example and example_fits(signature, runner.device):
        others.append(tuple(signature.main.example.shape))
    return signature.is_resizable and any(map(is_right, others)) and not is_right(SAFE_SHAPE)


def _smallest(runner: Runner, failure: Failure, tolerance: Tolerance) -> Failure:
    """The same failure on the fewest elements that show it."""
    return _alone(runner, failure, tolerance) or _shortest(runner, failure, tolerance)


def _alone(runner: Runner, failure: Failure, tolerance: Tolerance, **options: Any) -> Failure | None:
    """On the values of the first wrong element."""
    numbers = failure.numbers
    if not (runner.signature.is_resizable and numbers and numbers.inputs):
        return None
    alone = inputs.constants([float(f"{x[numbers.bad][0].item():.6g}") for x in numbers.inputs])
    shapes = (1,), (4,), (8,), (1, 8), (1, 1024)
    cases = (runner.problem.case(shape, alone, plain=plain) for shape in shapes for plain in (True, False))
    return _first_like(failure, (runner.attempt_if_accepted(case, tolerance, **options) for case in cases))


def _shortest(runner: Runner, failure: Failure, tolerance: Tolerance) -> Failure:
    sizes = (1, 2, 3, 4, 8, 33, 257, 1025) if runner.signature.is_resizable else ()
    attempts = (runner.attempt_if_accepted(runner.problem.case((size,)), tolerance) for size in sizes)
    return _first_like(failure, attempts) or failure


def _first_like(failure: Failure, others: Iterable[Failure | None]) -> Failure | None:
    alike = (one for one in others if one and one.kind == failure.kind)
    return next((one for one in alike if failure.kind != "raises" or one.message == failure.message), None)
