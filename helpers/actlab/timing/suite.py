"""Everything that `actlab bench` measures for a task, which is everything that its lessons plot."""

import functools

import torch

from .. import nn, tasks
from ..operators.packaged import packaged
from . import product_variants
from .costs import measure_costs
from .special_workloads import OFF_THE_DENSE_PATH, ModelTraining, RowWidths
from .sweep import Sweep
from .workloads import Contender, Forward, Model, Training

_IN_16_BITS = (0, 3, 5, 7, 8)  # of the forward shapes
MODELS: dict[str, Contender] = {
    "tuned": nn.FusedChain,
    "tensor cores": functools.partial(nn.FusedChain, tensor_cores=True),
    "split once": product_variants.SplitOnce,
    "TF32": product_variants.TF32,
    "bfloat16": product_variants.BFloat16,
}


def run_suite(task: tasks.Task) -> Sweep:
    operators = packaged(task.file, torch.device("cuda"))
    assert task.operator
    tuned = {"tuned": getattr(operators, task.name) if task.is_one_operator else task.operator}
    written_out: dict[str, Contender] = {"naive": getattr(operators, f"{task.name}_naive")}
    for label, (name, settings) in task.variants.items():
        operator = getattr(operators, name)
        written_out[label] = functools.partial(operator, **settings) if settings else operator

    sweep, shapes = Sweep(task), Forward.shapes_for(task)
    # actlab.functional runs the tuned kernel, and differs only in its cost on the host.
    sweep.measure(written_out | tuned | {"functional": task.operator}, "forward", torch.float32, shapes[:1])
    sweep.measure(written_out | tuned, "forward", torch.float32, shapes[1:])
    for dtype in (torch.float16, torch.bfloat16):
        sweep.measure(tuned, "forward", dtype, [shapes[index] for index in _IN_16_BITS])
    if Training.suits(task):
        sweep.measure({"tuned": task.operator}, "training", torch.float32, Training.shapes)
        sweep.measure({"tuned": task.operator}, "training", torch.bfloat16, Training.shapes[-1:])
    for kind in (kind for kind in OFF_THE_DENSE_PATH if kind.suits(task)):
        for dtype in (torch.float32, torch.bfloat16):
            sweep.measure({"tuned": task.operator}, kind.name, dtype, kind.shapes)
    if RowWidths.suits(task):
        sweep.measure(written_out | tuned, RowWidths.name, torch.float32, RowWidths.shapes_for(task))
        sweep.measure(tuned, RowWidths.name, torch.bfloat16, RowWidths.shapes_for(task))
    if task.model:
        sweep.measure(MODELS, "model", torch.float32, Model.shapes)
        trainable = {name: MODELS[name] for name in ("tuned", "tensor cores")}
        sweep.measure(trainable, ModelTraining.name, torch.float32, ModelTraining.shapes)
    sweep.results.costs = measure_costs(task)
    return sweep
