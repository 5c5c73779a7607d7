"""The gradients, as one more function to compare: of the arguments and of the gradients that come in."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..operators.gradients import as_tuple
from ..tasks.signature import Shape
from . import inputs
from .agreement import ReferenceRefused
from .failure import CallFailed, Failure
from .inputs import Case
from .problem import Function
from .runner import Derived, Runner


class Backward:
    """The gradients that the reference has for one case."""

    def __init__(self, runner: Runner, case: Case) -> None:
        self._runner, self._case = runner, case
        runner.screen(case)
        arguments = runner.arguments(case)
        names, self._count = list(arguments), len(arguments)
        self._leaves = [
            place
            for place, (name, value) in enumerate(arguments.items())
            if isinstance(value, Tensor) and value.is_floating_point() and not runner.problem.may_change(name)
        ]
        try:
            values = self._as_leaves(list(arguments.values()))
            with torch.enable_grad():
                results = as_tuple(runner.problem.functions(runner.main(arguments))[1](*values))
            self._outputs = {place: one.detach() for place, one in enumerate(results) if one.requires_grad}
            ones = [torch.ones_like(one) for one in self._outputs.values()]
            wanted = self._pull_back(results, values, ones)
        except Exception as error:
            raise ReferenceRefused(f"the reference has no gradient: {error}") from None
        self._leaves = [place for place, one in zip(self._leaves, wanted, strict=True) if one is not None]
        if not self._leaves:
            raise ReferenceRefused("the reference has no gradient")
        self._names = [names[place] for place in self._leaves]
        grad_y = "grad_y" + "_" * any(name.startswith("grad_y") for name in names)
        self._incoming = [f"{grad_y}{place}" if len(results) > 1 else grad_y for place in self._outputs]
        self.derived = Derived(self._gradients_of, [f"{name}.grad" for name in self._names])
        self.weighted = self.scaled(1)

    def missing(self) -> Failure | None:
        """A backward that raises or gives nothing. The line leaves out the incoming gradient, which plays no part."""
        line = self._case.line(self._runner.device)
        try:
            got = self._runner.run(self.weighted, self._runner.arguments(self.weighted), derived=self.derived)
        except CallFailed as failed:
            return dataclasses.replace(failed.failure, line=line) if failed.failure.kind == "raises" else None
        names = [name for name, one in zip(self._names, got, strict=True) if one is None]
        kind = "gradient" if len(names) < len(self._names) else None  # training would go on, and leave those behind
        return Failure(line, f"No gradient reaches {', '.join(names)}.", kind) if names else None

    def scaled(self, factor: float) -> Case:
        """With incoming gradients of both signs."""

        def wave(shape: Shape, place: int) -> str:
            return f"({3 * factor:g} * torch.arange({place:.1f}, {math.prod(shape) + place}).cos()){inputs.view(shape)}"

        return self._with_incoming(wave)

    def in_other_layouts(self) -> Iterator[tuple[Case, list[str]]]:
        """Each with the names of the tensors that are views. The gradient of a sum is expanded."""
        expanded = self._with_incoming(lambda *_: "torch.ones(())")
        shapes = {name: tuple(one.shape) for name, one in zip(self._incoming, self._outputs.values(), strict=True)}
        for name, shape in shapes.items():
            expanded = expanded.followed_by(f".expand({shape})", name)
        yield expanded, list(shapes)
        shapes |= {one.name: self._case.shape for one in self._runner.signature.generated}
        for name, shape in shapes.items():
            for layout in inputs.layouts_of(shape):
                if name in self._incoming or not self._runner.attempt_if_accepted(self._case.followed_by(layout, name)):
                    yield self.weighted.followed_by(layout, name), [name]

    def _with_incoming(self, pattern: inputs.Pattern) -> Case:
        incoming = {
            name: pattern(tuple(result.shape), place) + inputs.TO + inputs.cast(result.dtype)
            for name, (place, result) in zip(self._incoming, self._outputs.items(), strict=True)
        }
        return dataclasses.replace(self._case, expressions={**self._case.expressions, **incoming})

    def _gradients_of(self, function: Function) -> Function:
        def gradients(*arguments: Any) -> tuple[Tensor | None, ...]:
            values = self._as_leaves(arguments[: self._count])
            with torch.enable_grad():
                results = as_tuple(function(*values))
            return self._pull_back(results, values, arguments[self._count :])

        return gradients

    def _as_leaves(self, arguments: Sequence[Any]) -> list[Any]:
        return [
            value.detach().requires_grad_() if place in self._leaves else value for place, value in enumerate(arguments)
        ]

    def _pull_back(
        self, results: Sequence[Tensor], values: list[Any], incoming: Sequence[Tensor]
    ) -> tuple[Tensor | None, ...]:
        pairs = [
            (results[place], one)
            for place, one in zip(self._outputs, incoming, strict=True)
            if results[place].requires_grad
        ]
        if not pairs:
            return (None,) * len(self._leaves)
        outputs, weights = zip(*pairs, strict=True)
        return torch.autograd.grad(outputs, [values[place] for place in self._leaves], weights, allow_unused=True)
