"""The smallest input on which a candidate fails in the same way."""

from collections.abc import Iterable
from typing import Any

from . import inputs
from .agreement import Tolerance
from .failure import Failure
from .runner import Runner


def smallest(runner: Runner, failure: Failure, tolerance: Tolerance) -> Failure:
    """The same failure on the fewest elements that show it."""
    return alone(runner, failure, tolerance) or shortest(runner, failure, tolerance)


def alone(runner: Runner, failure: Failure, tolerance: Tolerance, **options: Any) -> Failure | None:
    """On the values of the first wrong element."""
    numbers = failure.numbers
    if not (runner.signature.is_resizable and numbers and numbers.inputs):
        return None
    values = inputs.constants([float(f"{x[numbers.bad][0].item():.6g}") for x in numbers.inputs])
    shapes = (1,), (4,), (8,), (1, 8), (1, 1024)
    cases = (runner.problem.case(shape, values, plain=plain) for shape in shapes for plain in (True, False))
    return _first_like(failure, (runner.attempt_if_accepted(case, tolerance, **options) for case in cases))


def shortest(runner: Runner, failure: Failure, tolerance: Tolerance) -> Failure:
    sizes = (1, 2, 3, 4, 8, 33, 257, 1025) if runner.signature.is_resizable else ()
    attempts = (runner.attempt_if_accepted(runner.problem.case((size,)), tolerance) for size in sizes)
    return _first_like(failure, attempts) or failure


def _first_like(failure: Failure, others: Iterable[Failure | None]) -> Failure | None:
    alike = (one for one in others if one and one.kind == failure.kind)
    return next((one for one in alike if failure.kind != "raises" or one.message == failure.message), None)
