"""A solution's ModelNew, beside a task's reference or a problem file's Model."""

import dataclasses
import functools
import importlib.util
import inspect
import math
import symtable
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..checking.agreement import Unjudgeable
from ..checking.inference import as_given, from_example, signature_of
from ..checking.problem import ModelProblem, Problem, floating_state, seeded
from ..tasks import MODEL_BATCH, MODEL_WIDTH, Task
from ..tasks.signature import Argument, Kind, Shape, Signature, Structure
from .cost import settings_of, sketch
from .problem_file import ProblemFile

# Input and output features: each side is once wider than a block, and the product still small.
_WIDE_LAYERS = {12: MODEL_WIDTH, 4100: 12}


def run_file(path: Path, prepare: Callable[[dict[str, Any]], None]) -> types.ModuleType:
    """Runs the file as a module, without leaving a __pycache__ beside it. `prepare` fills its namespace first."""
    module = sys.modules["solution"] = types.ModuleType("solution")
    module.__file__ = str(path)
    prepare(vars(module))
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def names_from_outside(path: Path) -> set[str]:
    """The global names that the file uses and does not define."""
    with warnings.catch_warnings(action="ignore"):
        tables = [top := symtable.symtable(importlib.util.decode_source(path.read_bytes()), str(path), "exec")]
    for table in tables:
        tables += table.get_children()
    used = {
        one.get_name() for table in tables for one in table.get_symbols() if one.is_global() and one.is_referenced()
    }
    return used - {one.get_name() for one in top.get_symbols() if one.is_assigned() or one.is_imported()}


class _LayerOfAnyWidth(ModelProblem):
    wide_layers, full_shape = _WIDE_LAYERS, (MODEL_BATCH, MODEL_WIDTH)

    def fit(self, shape: Shape) -> Shape:
        # Narrow, because a model may do its matrix product in an emulated kernel too.
        count = math.prod(shape)
        if len(shape) > 1 and (count <= 4096 or shape[-1] <= 8):
            return (*shape[:-1], shape[-1] if shape[-1] <= 65 else 64 + shape[-1] % 4)
        width = count if count <= 257 else 32 + count % 4
        return (-(-count // width), width)


def problem_for_task(
    model_class: Callable[..., Any], task: Task, device: torch.device, dtype: torch.dtype = torch.float32
) -> Problem:
    if task.model is None:
        signature = signature_of(task, device)
        signature = signature if dtype == torch.float32 else signature.in_dtype(dtype)
        problem = Problem(seeded(model_class).to(device, dtype), task, signature)
        problem.full_shape = task.full_shape
        problem.variants = {
            f"ModelNew({name}={value})": functools.partial(
                _with_settings, model_class, problem, device, **{name: value}
            )
            for name, value in task.other_settings
            if name in inspect.signature(model_class).parameters
        }
        return problem

    def models(width: int) -> tuple[torch.nn.Module, torch.nn.Module]:
        assert task.model
        columns = _WIDE_LAYERS.get(width, width + 4 * (width % 32 != 0))  # not square, so that a swap shows
        return tuple(seeded(one, width, columns, (columns,)).to(device, dtype) for one in (model_class, task.model))

    return _LayerOfAnyWidth(models, task, Signature(structure=Structure.ROW_WISE).in_dtype(dtype))


def _with_settings(model_class: Callable[..., Any], usual: Problem, device: torch.device, **settings: Any) -> Problem:
    task, signature = usual.task, usual.signature
    try:
        model = seeded(functools.partial(model_class, **settings)).to(device, signature.main.dtype)
    except Exception as error:
        raise Unjudgeable(f"the constructor raised {type(error).__name__}") from None
    return Problem(model, Task(task.name, functools.partial(task.reference, **settings)), signature)


def elementwise_signature(file: ProblemFile, device: torch.device) -> Signature | None:
    """Such a problem is tried on the checker's shapes, and its own sizes do not matter."""
    module = file.full.module
    with file.blamed():
        if file.full.cost and file.full.cost.has_weights:
            return None
        reference, sketches = seeded(module.Model, *settings_of(module)).to(device), sketch(module.get_inputs)
    if not any(isinstance(value, Tensor) for value in sketches):
        raise Unjudgeable(f"no input of {file.path.name} is a tensor")
    return _if_elementwise(reference, sketches, device)


def _if_elementwise(reference: torch.nn.Module, sketches: list[Any], device: torch.device) -> Signature | None:
    """The signature without its example, which is only a sketch."""
    arguments = as_given(reference, sketches).arguments
    if floating_state(reference) or any((one.kind, one.dtype) != (Kind.FULL, torch.float32) for one in arguments):
        return None
    found = from_example(reference, sketches, device)
    if not found.is_elementwise or any(one.kind is not Kind.FULL for one in found.arguments):
        return None
    return dataclasses.replace(found, arguments=tuple(Argument(one.name) for one in arguments))
