"""Probes that vary ordinary values and keep the shape safe."""

import dataclasses
from collections.abc import Iterator, Sequence

from ..tasks.signature import Shape
from . import inputs, shrinking
from .agreement import CLOSE, USUAL, Tolerance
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


def values(runner: Runner) -> Iterator[Finding | str]:
    if runner.signature.is_resizable and not example_fits(runner.signature, runner.device):
        yield "the example itself, which is too large here"
    if runner.signature.has_labels:
        yield "other labels than the example's"
    if failure := _first_failure(runner, runner.tolerance):
        yield _explained(runner, failure)
    elif runner.signature.is_elementwise:
        for case in each_tensor_in_turn(runner, _ORDINARY, inputs.wave(), with_weights=False):
            if (failure := runner.attempt_if_accepted(case, at_jumps=True)) and failure.numbers:
                smallest = shrinking.alone(runner, failure, runner.tolerance, at_jumps=True) or failure
                yield fragile(smallest, "kink", "The reference jumps exactly there, and this is its other side.")


def _explained(runner: Runner, failure: Failure) -> Finding:
    """The cause is always true of the input that is shown."""
    alone = shrinking.alone(runner, failure, runner.tolerance)
    if alone and alone.numbers and bool(alone.numbers.bad.all()):  # so the value is enough, wherever it stands
        is_near = runner.tolerance != runner.rough and not _first_failure(runner, runner.rough)
        near = "These values pass with tolerance=1e-2." if is_near else None
        return wrong(alone, "values", _joined(by_numbers(runner, failure), where_it_is_right(runner, failure), near))
    kind = "size" if failure.kind is None and _is_right_at_another_size(runner) else "values"
    smallest = alone or shrinking.shortest(runner, failure, runner.tolerance)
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
        yield fragile(shrinking.smallest(runner, failure, CLOSE), "approximation", by_numbers(runner, failure))


def settings(runner: Runner) -> Iterator[Finding | str]:
    for call, make_problem in runner.problem.variants.items():
        variant = Runner(make_problem(), runner.device, runner.isolation, runner.tolerance)
        if failure := _first_failure(variant, runner.tolerance):
            failure = shrinking.smallest(variant, failure, runner.tolerance)
            yield fragile(dataclasses.replace(failure, message=f"With {call}: {failure.message}"), "argument")
            return


def each_tensor_in_turn(runner: Runner, special: Sequence[float], others: Pattern, *, with_weights: bool) -> list[Case]:
    count, pattern = len(runner.signature.generated), inputs.repeated(special)
    patterns = [inputs.only_for(number, pattern, others) for number in range(count)] + [pattern] * (count > 1)
    cases = (
        runner.problem.case(SAFE_SHAPE, one, plain=plain) for plain in (True, not with_weights) for one in patterns
    )
    return list({case.line(runner.device): case for case in cases}.values())


def _first_failure(runner: Runner, tolerance: Tolerance) -> Failure | None:
    if runner.signature.is_elementwise:
        for case in each_tensor_in_turn(runner, _ORDINARY, inputs.wave(), with_weights=False):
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
