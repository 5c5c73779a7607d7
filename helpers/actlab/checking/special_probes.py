"""Probes of special values: NaN and infinities, extremes, and values near zero."""

import math
from collections.abc import Callable, Iterator, Sequence

from . import inputs, shrinking
from .agreement import RELATIVE, Tolerance
from .causes import magnitudes
from .failure import Failure
from .findings import fragile
from .inputs import SAFE_SHAPE, Case, Pattern
from .report import Finding
from .runner import Runner
from .value_probes import each_tensor_in_turn

_EXTREME = [sign * size for size in (50.0, 100.0, 1e4, 1e10, 1e20, 3e38) for sign in (-1, 1)]
_TINY = [sign * size for size in (1e-8, 1e-6, 1e-5, 1e-4, 1e-12, 1e-20) for sign in (-1, 1)]
_EVERY_SCALE = [sign * size for size in (17.0, 12.0, 8.0, 0.1, 0.01, 3e-3, 9e-4, 3e-4, 1e-4, 1e-6) for sign in (-1, 1)]
_SHIFTS = [sign * size for size in (50.0, 100.0, 1e3, 1e4) for sign in (1, -1)]  # more would only measure rounding
_OTHERS = inputs.constants([1.5])
_FOUR_DIGITS = Tolerance(1e-4, 0.0)
_NON_FINITE = [math.nan, math.inf, -math.inf]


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
            yield fragile(failure, "extreme", _and(runner, plain, f"once {shift:,g} is added to them", why))
            return
    for column in (-1, 0):
        if failure := runner.attempt_if_accepted(_rows(runner, inputs.with_column(column, 100.0)), runner.rough):
            why = magnitudes.out_of_range(runner, failure, plain)
            yield fragile(failure, "extreme", _and(runner, plain, "once one element is 100", why))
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
            yield fragile(failure, "near-zero", _and(runner, plain, f"once they are scaled by {size / 4:g}", why))
            return


def relative(runner: Runner) -> Iterator[Finding | str]:
    """Every result to four digits, however small. Many good kernels give those up, so only an exercise asks."""
    for case in each_tensor_in_turn(runner, _EVERY_SCALE, _OTHERS, with_weights=False):
        if failure := runner.attempt_if_accepted(case, _FOUR_DIGITS):
            failure = shrinking.smallest(runner, failure, _FOUR_DIGITS)
            large = _cause_of_a_value(runner, failure, [3, 6, 9, 12, 15], "the input does")
            yield fragile(failure, "near-zero", large or _cause_of_a_small_value(runner, failure))
            return


def _rows(runner: Runner, pattern: Pattern) -> Case:
    return runner.problem.case((2, SAFE_SHAPE[1]), pattern)


def _and(runner: Runner, plain: Case, once: str, why: str | None) -> str | None:
    if runner.attempt_if_accepted(plain):
        return why
    return f"It is right on these rows, and wrong {once}. {why or ''}".rstrip()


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
        cases = each_tensor_in_turn(runner, special, _OTHERS, with_weights=bool(tolerance.of_scale))
    else:
        cases = [_rows(runner, pattern) for pattern in in_a_row]
    failure = next(filter(None, (runner.attempt_if_accepted(case, tolerance) for case in cases)), None)
    return failure and shrinking.smallest(runner, failure, tolerance)
