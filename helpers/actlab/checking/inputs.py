"""The checker's inputs, as expressions. `{to}` marks where a tensor moves to the device."""

import math
from collections.abc import Sequence

from .problem import Problem, Shape

SAFE_SHAPE = (16, 256)  # whole blocks and whole vectors, so that only the values can be at fault


def wave(problem: Problem, shape: Shape, amplitude: float = 4) -> str:
    """Values of both signs, no two neighbours alike, and none of them zero."""
    shape = problem.fit(shape)
    view = "" if len(shape) == 1 else f".view({', '.join(map(str, shape)) or '()'})"
    return f"({amplitude} * torch.arange(1.0, {math.prod(shape) + 1}).sin()){view}{{to}}"


def ordinary(problem: Problem) -> list[str]:
    return list(problem.own_inputs) or [wave(problem, SAFE_SHAPE), wave(problem, SAFE_SHAPE, 20)]


def repeated(problem: Problem, values: Sequence[float]) -> str:
    """A safe shape filled with `values`; for a model, each row with one of them."""
    rows, width = problem.fit(SAFE_SHAPE)
    listed = ", ".join(map(literal, values))
    if problem.is_elementwise:
        count = rows * width
        return f"torch.tensor([{listed}]).repeat({count})[:{count}].view({rows}, {width}){{to}}"
    return f"torch.tensor([{listed}]).repeat({rows})[:{rows}, None].repeat(1, {width}){{to}}"


def literal(value: float) -> str:
    return f"{value!r}" if math.isfinite(value) else f'float("{value}")'
