"""What happens to a candidate as its inputs grow, shrink or move."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch

from ..agreement import ReferenceRefused
from ..failure import Failure
from ..inputs import Case
from ..runner import Runner


def out_of_range(runner: Runner, failure: Failure, harmless: Case) -> str | None:
    """By the flags that the processor raised for this input, and does not raise for a harmless one."""
    numbers = failure.numbers
    if numbers is None or not numbers.got.is_floating_point():
        return None
    got = numbers.got[numbers.bad]
    if not bool((~got.isfinite() | (got == 0)).all()) or runner.attempt_if_accepted(harmless):
        return None
    for flag, what in (("overflows", "overflows to infinity"), ("underflows", "underflows towards 0")):
        if any(getattr(one, flag) for one in runner.launches):
            return None  # the next flag may be a consequence of this one
        if launch := next((one for one in failure.launches if getattr(one, flag)), None):
            return f"On this input a number in {launch.kernel} {what}."
    return None


def lost_digits(runner: Runner, case_at: Callable[[float], Case], ladder: Sequence[float], words: str) -> str | None:
    """An error that grows step by step, where a clamp's or an overflow's would come at once."""
    errors = [_error(runner, case_at(amount)) for amount in ladder]
    for place in range(len(ladder) - 2):
        if errors[place] < 1e-3 and all(
            0 < 3 * a < b < 3000 * a for a, b in itertools.pairwise(errors[place : place + 3])
        ):
            steps = zip(errors[place : place + 3], ladder[place:], strict=False)
            listed = ", ".join(f"{error:.0e} at {amount:g}".replace("e-0", "e-") for error, amount in steps)
            return f"Its relative error grows as {words} ({listed}): digits are lost to rounding."
    return None


def levels_off(runner: Runner, case_at: Callable[[float], Case], value: float) -> str | None:
    answers = [runner.results(case_at(factor * value)) for factor in (1, 2)] if 20 < abs(value) < 1e30 else [None]
    if not all(answers) or runner.attempt_if_accepted(case_at(value / 100)):
        return None
    first, second = (one[0].flatten()[0].item() for one in answers if one)
    return (
        f"It gives {first:.5g} for {2 * value:g} too." if first == second and math.isfinite(first) and first else None
    )


def ignores_scale(runner: Runner, plain: Case, failure: Failure) -> str | None:
    numbers, got = failure.numbers, runner.results(plain)
    is_the_same = (
        numbers
        and got
        and got[numbers.place].shape == numbers.got.shape
        and torch.allclose(got[numbers.place], numbers.got, 1e-3, 1e-6)
    )
    return "Its result is the same at both scales, and the reference's is not." if is_the_same else None


def _error(runner: Runner, case: Case) -> float:
    """Of the first result, as a whole; NaN if there is none."""
    try:
        wanted = runner.expected(runner.arguments(case)).wanted[0]
    except ReferenceRefused:
        return math.nan
    got = runner.results(case)
    if not (got and wanted.is_floating_point() and got[0].shape == wanted.shape):
        return math.nan
    return float((got[0] - wanted).norm() / wanted.norm())
