"""The gradients, as one more function to compare: of the arguments and of the gradients that come in."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..operators.gradients import as_tuple
from . import inputs
from .agreement import CLOSE, ReferenceRefused
from .causes import CAUSES, fragile, wrong
from .failure import CallFailed, Failure
from .inputs import Case
from .problem import Function
from .report import Finding
from .runner import Derived, Runner

# Besides the ordinary ones: a row wider than a block, and more rows than a block has threads.
_SHAPES = [(33, 65), (2, 1030), (1030, 3)]
_FAR = [-100.0, 100.0]  # exp overflows a float32 from 89 on


def gradient(runner: Runner) -> Iterator[Finding | str]:
    problem, is_resizable = runner.problem, runner.signature.is_resizable
    cases = [problem.case((3, 8)), *runner.ordinary, *map(problem.case, _SHAPES)] if is_resizable else runner.ordinary
    approximation = None
    for number, case in enumerate(cases):
        if runner.attempt_if_accepted(case):
            continue
        try:
            backward = Backward(runner, case)
        except ReferenceRefused:
            if number == 0:
                raise
            continue
        if missing := backward.missing():
            if missing.kind != "gradient":
                yield fragile(missing, "no-gradient")
            else:  # a solution file is for inference, and any gradient that it has is by chance
                yield (
                    fragile(missing, "no-gradient", CAUSES["gradient"])
                    if runner.isolation
                    else wrong(missing, "gradient")
                )
            return
        if failure := runner.attempt_if_accepted(backward.weighted, CLOSE, derived=backward.derived):
            if rough := runner.attempt_if_accepted(backward.weighted, derived=backward.derived):
                yield wrong(dataclasses.replace(rough, kind=None) if rough.kind == "shape" else rough, "gradient")
                return
            approximation = approximation or failure
        for variant in backward.in_other_layouts() if number < 2 else ():
            if failure := runner.attempt_if_accepted(variant, derived=backward.derived):
                yield fragile(failure, "gradient-view")
                return
    if approximation:
        yield fragile(approximation, "approximation")
    if runner.signature.is_elementwise:
        yield from _far_from_zero(runner)


def _far_from_zero(runner: Runner) -> Iterator[Finding]:
    """A value can survive an overflow, as in 1 / (1 + exp(100)), where its derivative does not."""
    for number, value in itertools.product(range(len(runner.signature.generated)), _FAR):
        case = runner.problem.case((1, 8), inputs.only_for(number, inputs.constants([value]), inputs.constants([1.5])))
        with contextlib.suppress(ReferenceRefused):
            if runner.attempt(case):
                continue  # the probe of extreme values reports that
            backward = Backward(runner, case)
            if failure := runner.attempt(backward.weighted, derived=backward.derived):
                yield fragile(failure, "extreme", "In backward, exp(x) or the like overflows; sigmoid and tanh do not.")
                return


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
        self._incoming = [f"grad_y{place}" if len(results) > 1 else "grad_y" for place in self._outputs]
        self.derived = Derived(self._gradients_of, [f"{name}.grad" for name in self._names])
        self.weighted = self._with_incoming(
            lambda shape, place: (
                f"(2 + torch.arange({place:.1f}, {math.prod(shape) + place}).cos()){inputs.view(shape)}"
            )
        )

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

    def in_other_layouts(self) -> Iterator[Case]:
        """The gradient of a sum is expanded, and that of a transposed result is transposed."""
        expanded = self._with_incoming(lambda *_: "torch.ones(())")
        for name, result in zip(self._incoming, self._outputs.values(), strict=True):
            expanded = expanded.followed_by(f".expand({tuple(result.shape)})", name)
        yield expanded
        matrices = [
            name for name, result in zip(self._incoming, self._outputs.values(), strict=True) if result.dim() > 1
        ]
        full = [one.name for one in self._runner.signature.generated] if len(self._case.shape) > 1 else []
        for name in [*matrices, *full]:
            variant = self.weighted.followed_by(inputs.TRANSPOSED, name)
            if name in matrices or not self._runner.attempt_if_accepted(
                self._case.followed_by(inputs.TRANSPOSED, name)
            ):
                yield variant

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
