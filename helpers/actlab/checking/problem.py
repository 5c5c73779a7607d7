"""A candidate and its reference, as two functions of the same tensors."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ..common.errors import LearnerError
from ..tasks import Task

Shape = tuple[int, ...]
Function = Callable[..., Any]


class Unjudgeable(LearnerError):
    """Something other than the candidate stands in the way of a verdict."""


class Problem:
    """An input is always a line of Python, so that what a report prints is what was run."""

    is_elementwise = True  # a single value can be tried alone
    own_inputs: tuple[str, ...] = ()  # if given, the only inputs that the reference accepts
    variants: Mapping[str, Callable[[], "Problem"]] = {}  # with other constructor arguments, named by that call
    wide_layers: Mapping[int, int] = {}  # widths of x that bring a model with that many output features

    def __init__(self, candidate: Function, task: Task) -> None:
        self.candidate, self.task = candidate, task

    def fit(self, shape: Shape) -> Shape:
        """The nearest shape of x that the reference accepts."""
        return shape

    def line(self, x: str, plain: bool) -> str:
        """With `plain`, the other arguments leave the values of x as they are."""
        row = "x.new_zeros(x.shape[-1:])" if plain else "torch.arange(1.0, x.shape[-1] + 1).cos().to(x)"
        return "; ".join([f"x = {x}", *(f"{name} = {row}" for name in self.task.row_arguments)])

    def arguments(self, line: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        exec(line, {"torch": torch}, values)  # the checker's own text, never the candidate's
        return values

    def functions(self, x: Tensor) -> tuple[Function, Function]:
        return self.candidate, self.task.reference

    def may_change(self, name: str) -> bool:
        return False


class ModelProblem(Problem):
    """Modules with weights. Both run on the reference's, which count among the arguments."""

    is_elementwise = False

    def __init__(
        self,
        models: Callable[[int], tuple[torch.nn.Module, torch.nn.Module]],
        task: Task,
        width: int | None,
    ) -> None:
        """`models(width)` gives candidate and reference; a `width` here is the only one that they take."""
        self.task, self._models, self._width = task, functools.cache(models), width
        self._buffers: set[str] = set()

    def fit(self, shape: Shape) -> Shape:
        # Narrow, because a model may do its matrix product in an emulated kernel too.
        count = math.prod(shape)
        if len(shape) > 1 and (count <= 4096 or (self._width is None and shape[-1] < 4)):
            return (*shape[:-1], self._width or (shape[-1] if shape[-1] <= 65 else 64 + shape[-1] % 4))
        width = self._width or (count if count <= 257 else 32 + count % 4)
        return (count if self._width and count <= 33 else -(-count // width), width)

    def line(self, x: str, plain: bool) -> str:
        return f"x = {x}"

    def arguments(self, line: str) -> dict[str, Any]:
        values = super().arguments(line)
        x = values["x"]
        return values | {name: weight.to(x.dtype) for name, weight in self._weights(x).items()}

    def functions(self, x: Tensor) -> tuple[Function, Function]:
        candidate, reference = self._models(x.shape[-1] if x.dim() else 1)
        names = list(self._weights(x))
        return _with_weights(candidate, _matching_names(candidate, reference)), _with_weights(reference, names)

    def may_change(self, name: str) -> bool:
        return name in self._buffers

    def _weights(self, x: Tensor) -> dict[str, Tensor]:
        reference = self._models(x.shape[-1] if x.dim() else 1)[1]
        self._buffers = {name for name, _ in reference.named_buffers()}
        return floating_state(reference)


def floating_state(model: torch.nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in model.state_dict().items() if value.is_floating_point()}


def _with_weights(model: torch.nn.Module, names: list[str]) -> Function:
    shapes = {name: value.shape for name, value in floating_state(model).items()}

    def call(*arguments: Any) -> Any:
        inputs, weights = arguments[: len(arguments) - len(names)], arguments[len(arguments) - len(names) :]
        state = {name: weight.view(shapes[name]) for name, weight in zip(names, weights, strict=True)}
        return torch.func.functional_call(model, state, inputs)

    return call


def _matching_names(candidate: torch.nn.Module, reference: torch.nn.Module) -> list[str]:
    """For each weight of the reference, the candidate's: by its name, by its name's end, then in order."""
    own, wanted = floating_state(candidate), floating_state(reference)
    tests: list[Callable[[str, str], bool]] = [
        lambda a, b: a == b,
        lambda a, b: a.split(".")[-1] in b.replace(".", "_"),
        lambda a, b: True,
    ]
    matched: dict[str, str] = {}
    for is_alike in tests:
        for name in (name for name in wanted if name not in matched):
            free = (other for other in own if other not in matched.values())
            fitting = (other for other in free if own[other].squeeze().shape == wanted[name].squeeze().shape)
            if match := next((other for other in fitting if is_alike(name, other)), None):
                matched[name] = match
    if missing := [f"{name} {tuple(value.shape)}" for name, value in wanted.items() if name not in matched]:
        raise Unjudgeable(f"the model has no parameter that can take the reference's {', '.join(missing)}")
    return [matched[name] for name in wanted]


def seeded(model_class: Callable[..., Any], *arguments: Any) -> Any:
    """Equal seeds give equal weights, also to a model that derives more from them in __init__."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return model_class(*arguments)


def problem_for(candidate: Function, task: Task) -> Problem:
    reference = task.reference
    if not isinstance(candidate, torch.nn.Module):
        if isinstance(reference, torch.nn.Module) and floating_state(reference):
            raise TypeError("the reference is a module with weights, so the candidate must be a module too")
        return Problem(candidate, task)
    matrices = [value for value in floating_state(candidate).values() if value.dim() == 2]
    if task.model and matrices:
        out_features, in_features = matrices[0].shape
        model = seeded(task.model, in_features, out_features, (out_features,))
        return ModelProblem(lambda _: (candidate, model), task, in_features)
    if isinstance(reference, torch.nn.Module) and (weights := floating_state(reference)):
        first = max(weights.values(), key=Tensor.dim)  # the first matrix, if there is one
        return ModelProblem(lambda _: (candidate, reference), task, first.shape[-1] if first.numel() > 1 else None)
    return Problem(candidate, task)
