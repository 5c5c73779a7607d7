"""The points at which an elementwise reference has a corner or a jump, found and then tried exactly."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..operators.gradients import as_tuple
from . import inputs
from .agreement import ReferenceRefused
from .backward import Backward
from .findings import fragile
from .report import Finding
from .runner import Runner

_REACH, _STEPS, _MOST_KINKS = 20.0, 4097, 16
_OTHERS = inputs.constants([1.5])


def kinks(runner: Runner) -> Iterator[Finding | str]:
    for number in range(len(runner.signature.generated)) if runner.signature.is_elementwise else ():
        for point in _find(_slope_and_value(runner, number)):
            case = runner.problem.case((1, 8), inputs.only_for(number, inputs.constants([point]), _OTHERS), plain=True)
            failure = runner.attempt_if_accepted(case, at_jumps=True)
            try:
                backward = Backward(runner, case)
                if not failure and not backward.missing():
                    failure = runner.attempt_if_accepted(backward.weighted, derived=backward.derived, at_jumps=True)
            except ReferenceRefused:
                pass
            if failure and failure.numbers:
                yield fragile(failure, "kink", f"The reference has a corner or a jump exactly at {point:g}.")
                return


def _slope_and_value(runner: Runner, number: int) -> Callable[[Tensor], Tensor]:
    """The reference along one of its tensors, as one number that jumps wherever its value or its slope does."""
    name = runner.signature.generated[number].name

    def evaluate(points: Tensor) -> Tensor:
        case = runner.problem.case((1, len(points)), _OTHERS, plain=True)
        arguments = runner.arguments(case)
        x = points.to(runner.device).view(case.shape).requires_grad_()
        try:
            with torch.enable_grad():
                y = as_tuple(runner.problem.functions(x)[1](*(arguments | {name: x * 1}).values()))[0]
                slope = torch.autograd.grad(y.sum(), x)[0] if y.requires_grad else 0
        except Exception:
            return torch.zeros_like(points)  # it takes no float64, say, and then no kink is known
        return (y.detach() + 1.618 * slope).flatten().double().cpu().nan_to_num(0.0, 0.0, 0.0)

    return evaluate


def _find(function: Callable[[Tensor], Tensor]) -> list[float]:
    grid = torch.linspace(-_REACH, _REACH, _STEPS, dtype=torch.float64) + 1e-3 * torch.pi  # so as to miss round numbers
    steps = function(grid).diff()
    # A jump stands out from the steps on both sides of it.
    excess = (steps[1:-1] - steps[:-2]).abs().minimum((steps[1:-1] - steps[2:]).abs())
    calm = (steps[:-2] - steps[2:]).abs()
    cells = 1 + ((excess > 4 * calm) & (excess > 1e-3 * steps.abs().mean())).nonzero().flatten()
    cells = cells[grid[cells].abs().argsort()][:_MOST_KINKS]
    low, high = grid[cells], grid[cells + 1]
    for _ in range(24 if len(cells) else 0):
        middle = (low + high) / 2
        at_low, at_middle, at_high = function(torch.cat([low, middle, high])).chunk(3)
        is_left = (at_middle - at_low).abs() > (at_high - at_middle).abs()
        low, high = low.where(is_left, middle), middle.where(is_left, high)
    return [round(point, 7) + 0.0 for point in low.tolist()]
