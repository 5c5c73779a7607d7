"""Probes that vary the values and keep the shape safe."""

import copy
import dataclasses
import math
from collections.abc import Iterator, Sequence

from . import inputs
from .causes import fragile, wrong
from .report import Finding
from .runner import CLOSE, RELATIVE, ROUGH, Miss, Tolerance, Trial

# Simplest first: the first that fails is the one reported.
_ORDINARY = [-1.0, 1.0, 0.0, -2.0, 2.0, -0.5, 0.5, -3.0, 3.0, -5.0, 5.0, -7.0, 7.0, -10.0, 10.0, -20.0, 20.0]
_EXTREME = [sign * size for size in (50.0, 100.0, 1e4, 1e10, 1e20, 3e38) for sign in (-1, 1)]
_TINY = [sign * size for size in (1e-8, 1e-6, 1e-5, 1e-4, 1e-12, 1e-20) for sign in (-1, 1)]


def values(trial: Trial) -> Iterator[Finding | str]:
    if miss := _first_miss(trial, ROUGH):
        finding = wrong(miss, "values")
        # The cause is read from all the values, and the input from the one that is enough.
        yield dataclasses.replace(wrong(_smallest(trial, miss, ROUGH), "values"), cause=finding.cause)


def approximation(trial: Trial) -> Iterator[Finding | str]:
    if miss := _first_miss(trial, CLOSE):
        yield fragile(_smallest(trial, miss, CLOSE), "approximation")


def settings(trial: Trial) -> Iterator[Finding | str]:
    for call, make_problem in trial.problem.variants.items():
        variant = copy.copy(trial)
        variant.problem = make_problem()
        if miss := _first_miss(variant, ROUGH):
            miss = _smallest(variant, miss, ROUGH)
            yield fragile(dataclasses.replace(miss, message=f"With {call}: {miss.message}"), "argument")
            return


def non_finite(trial: Trial) -> Iterator[Finding | str]:
    yield from _special(trial, [math.nan, math.inf, -math.inf], ROUGH, "non-finite")


def extreme(trial: Trial) -> Iterator[Finding | str]:
    # Behind a matrix product, huge inputs would only measure that product's rounding.
    yield from _special(trial, _EXTREME if trial.problem.is_elementwise else _EXTREME[:4], ROUGH, "extreme")


def near_zero(trial: Trial) -> Iterator[Finding | str]:
    if trial.problem.is_elementwise:
        yield from _special(trial, _TINY, RELATIVE, "near-zero")


def _first_miss(trial: Trial, tolerance: Tolerance) -> Miss | None:
    if trial.problem.is_elementwise:
        miss = trial.attempt(inputs.repeated(trial.problem, _ORDINARY), tolerance, plain=True)
        if miss and miss.kind is None:
            return miss
    return next(filter(None, (trial.attempt(x, tolerance) for x in inputs.ordinary(trial.problem))), None)


def _special(trial: Trial, special: Sequence[float], tolerance: Tolerance, kind: str) -> Iterator[Finding]:
    if miss := trial.attempt(inputs.repeated(trial.problem, special), tolerance, plain=True):
        yield fragile(_smallest(trial, miss, tolerance), kind)


def _smallest(trial: Trial, miss: Miss, tolerance: Tolerance) -> Miss:
    """The same miss on the fewest elements that show it."""
    if trial.problem.own_inputs:
        return miss
    options: list[tuple[str, bool]] = []
    if miss.numbers and trial.problem.is_elementwise and miss.numbers[0].shape == miss.numbers[3].shape:
        x, _, _, bad = miss.numbers
        value = inputs.literal(float(f"{x[bad][0].item():.6g}"))
        tries = [f"torch.tensor([{value}]){{to}}"]
        tries += [f"torch.full({shape}, {value}){{to}}" for shape in ((4,), (8,), (1, 8), (1, 1024))]
        options = [(x, plain) for x in tries for plain in (True, False)]
    options += [(inputs.wave(trial.problem, (size,)), False) for size in (1, 2, 3, 4, 8, 33, 257, 1025)]
    for expression, plain in options:
        smaller = trial.attempt(expression, tolerance, plain=plain)
        if smaller and smaller.kind == miss.kind and (miss.kind != "raises" or smaller.message == miss.message):
            return smaller
    return miss
