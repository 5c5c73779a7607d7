"""KernelBench's files: a solution with ModelNew, a problem with Model, get_inputs and get_init_inputs."""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..checking.problem import ModelProblem, Problem, Unjudgeable, floating_state, seeded
from ..tasks import MODEL_WIDTH, Task
from .as_cuda import FACTORIES

_MOST_ELEMENTS = {"cpu": 1 << 22, "cuda": 1 << 28}
# Input and output features: each side is once wider than a block, and the product still small.
_WIDE_LAYERS = {12: MODEL_WIDTH, 4100: 12}


def run_file(path: Path, name: str) -> types.ModuleType:
    """Runs the file as a module, without leaving a __pycache__ beside it."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def problem_for_task(model_class: Callable[..., Any], task: Task, device: torch.device) -> Problem:
    if task.model is None:
        problem = Problem(seeded(model_class).to(device), task)
        problem.variants = {
            f"ModelNew({name}={value})": functools.partial(_with_settings, model_class, task, device, **{name: value})
            for name, value in task.other_settings
            if name in inspect.signature(model_class).parameters
        }
        return problem

    def models(width: int) -> tuple[torch.nn.Module, torch.nn.Module]:
        assert task.model
        columns = _WIDE_LAYERS.get(width, width + 4 * (width % 32 != 0))  # not square, so that a swap shows
        return tuple(seeded(one, width, columns, (columns,)).to(device) for one in (model_class, task.model))

    model_problem = ModelProblem(models, task, None)
    model_problem.wide_layers = _WIDE_LAYERS
    return model_problem


def _with_settings(model_class: Callable[..., Any], task: Task, device: torch.device, **settings: float) -> Problem:
    try:
        model = seeded(functools.partial(model_class, **settings)).to(device)
    except Exception as error:
        raise Unjudgeable(f"the constructor raised {type(error).__name__}") from None
    return Problem(model, Task(task.name, functools.partial(task.reference, **settings)))


def problem_for_reference(model_class: Callable[..., Any], path: Path, device: torch.device) -> Problem:
    try:
        module = run_file(path, "reference")
        if missing := [name for name in ("Model", "get_inputs") if not hasattr(module, name)]:
            raise Unjudgeable(f"{path.name} defines no {missing[0]}")
        settings: list[Any] = getattr(module, "get_init_inputs", list)()
        reference = seeded(module.Model, *settings)
        sketches = _sketch(module.get_inputs)
    except Unjudgeable:
        raise
    except Exception as error:
        raise Unjudgeable(f"{path.name} raised {type(error).__name__}: {error}") from None
    task = Task(path.name, reference)
    if _is_elementwise(reference, sketches):
        return Problem(seeded(model_class, *settings).to(device), Task(path.name, reference.to(device)))
    if not sketches or not isinstance(sketches[0], Tensor):
        raise Unjudgeable(f"the first input of {path.name} is not a tensor")
    elements = sum(value.numel() for value in sketches if isinstance(value, Tensor))
    if elements > _MOST_ELEMENTS[device.type]:
        raise Unjudgeable(
            f"{path.name} is not elementwise, and its own inputs have {elements:,} elements, more than the "
            f"{_MOST_ELEMENTS[device.type]:,} that fit here: make get_inputs smaller"
        )
    pair = seeded(model_class, *settings).to(device), reference.to(device)
    return _OwnInputs(pair, task, module.get_inputs)


def _sketch(get_inputs: Callable[[], list[Any]]) -> list[Any]:
    """The inputs as meta tensors where that works, since they may be gigabytes."""
    try:
        with _OnMeta():
            return get_inputs()
    except Exception:
        return get_inputs()


class _OnMeta(TorchFunctionMode):
    """Unlike torch.device("meta"), it overrides a device that is named, and knows factories that were wrapped."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "cuda":
            return args[0]
        return func(*args, **(kwargs or {}) | ({"device": "meta"} if name in FACTORIES else {}))


def _is_elementwise(reference: torch.nn.Module, inputs: list[Any]) -> bool:
    """Whether its answers follow their inputs through a shuffle and a change of shape."""
    if (
        len(inputs) != 1
        or not isinstance(inputs[0], Tensor)
        or inputs[0].dtype != torch.float32
        or floating_state(reference)
    ):
        return False
    x, order = 4 * torch.arange(1.0, 25).sin(), torch.arange(24) * 7 % 24
    try:
        whole, part = reference(x.view(4, 6).clone()), reference(x[order][:10])
        return whole.shape == (4, 6) and torch.allclose(whole.flatten()[order][:10], part, atol=1e-6, equal_nan=True)
    except Exception:
        return False


class _OwnInputs(ModelProblem):
    def __init__(
        self, pair: tuple[torch.nn.Module, torch.nn.Module], task: Task, get_inputs: Callable[[], list[Any]]
    ) -> None:
        super().__init__(lambda _: pair, task, None)
        self._get_inputs = functools.cache(lambda: seeded(get_inputs))
        first = self._get_inputs()[0]
        self.own_inputs = ("get_inputs()[0]{to}",)
        if first.is_floating_point():  # such inputs are usually torch.rand, and so never negative
            self.own_inputs += ("(4 * get_inputs()[0] - 2){to}",)

    def arguments(self, line: str) -> dict[str, Any]:
        x = eval(line.removeprefix("x = "), {"get_inputs": self._get_inputs})  # the checker's own text
        others = {f"input {number}": value for number, value in enumerate(self._get_inputs()[1:], 2)}
        return {"x": x} | others | self._weights(x)
