"""Everything that `actlab bench` measures for a task, which is everything that its lessons plot."""

import functools

import torch

from .. import nn, tasks
from ..operators.packaged import packaged
from . import product_variants
from .benchmark import measure, provenance
from .results import Results
from .workloads import Contender, Forward, Model, Training

BLOCK_SIZES = (32, 64, 128, 512, 1024)
_SHAPES_IN_16_BITS = [Forward.shapes[index] for index in (0, 3, 5, 7, 8)]
MODELS: dict[str, Contender] = {
    "tuned": nn.FusedChain,
    "tensor cores": functools.partial(nn.FusedChain, tensor_cores=True),
    "split once": product_variants.SplitOnce,
    "TF32": product_variants.TF32,
    "bfloat16": product_variants.BFloat16,
}


def run_suite(task: tasks.Task) -> Results:
    operators = packaged(task.name, torch.device("cuda"))
    tuned: dict[str, Contender] = {"tuned": getattr(operators, task.name)}
    written_out: dict[str, Contender] = {"naive": getattr(operators, f"{task.name}_naive")}
    if task.name == "swish":
        written_out["float4"] = operators.swish_float4
    if task.name == "leaky_relu":
        written_out |= {
            f"naive, {n} a block": functools.partial(written_out["naive"], block_size=n) for n in BLOCK_SIZES
        }

    results = Results(task.name, provenance(task), [])
    assert task.operator
    # actlab.functional runs the tuned kernel, and differs only in its cost on the host.
    measure(
        results, task, written_out | tuned | {"functional": task.operator}, "forward", torch.float32, Forward.shapes[:1]
    )
    measure(results, task, written_out | tuned, "forward", torch.float32, Forward.shapes[1:])
    for dtype in (torch.float16, torch.bfloat16):
        measure(results, task, tuned, "forward", dtype, _SHAPES_IN_16_BITS)
    measure(results, task, {"tuned": task.operator}, "training", torch.float32, Training.shapes)
    measure(results, task, {"tuned": task.operator}, "training", torch.bfloat16, Training.shapes[-1:])
    if task.model:
        measure(results, task, MODELS, "model", torch.float32, Model.shapes)
    return results
