"""Runs every operator, forward and backward, for compute-sanitizer to watch."""

import runpy
from pathlib import Path

import torch

import actlab
from actlab.operators import split_product
from actlab.tasks import TASKS

support = runpy.run_path(str(Path(__file__).parents[1] / "support.py"))

for task in (one for one in TASKS.values() if one.is_one_operator):
    ops = actlab.load(task.file)
    for dtype in support["DTYPES"]:
        sizes = [torch.randn(size, dtype=dtype, device="cuda") for size in (0, 1, 3, 1025)]
        views = [view(torch.randn(37, 53, dtype=dtype, device="cuda")) for view in support["VIEWS"].values()]
        for x in sizes + views:
            arguments = support["arguments_for"](task, x)
            for name in [task.name, *[f"{task.name}_naive", "swish_float4"] * (dtype == torch.float32)]:
                if name.startswith(task.name):
                    getattr(ops, name)(*arguments)
            getattr(ops, task.name)(*(one.detach().requires_grad_() for one in arguments)).sum().backward()

ops = actlab.load("tensor_cores")
for rows, width, columns in [(1, 1, 1), (3, 1025, 7), (5, 256, 33), (13, 148, 17), (31, 132, 65), (63, 259, 70)]:
    x, weight = torch.randn(width, rows, device="cuda").T, torch.randn(columns, width, device="cuda")
    halves = split_product.split(ops, weight, is_weight=True)
    split_product.split_linear(ops, x, halves, weight[:, 0], weight[:, -1])
    ops.small_chain(x, weight, weight[:, 0], weight[:, -1])
    ops.large_chain(x, weight, weight[:, 0], weight[:, -1])
for rows, columns in [(255, 8100), (1025, 2100)]:  # the two larger tilings
    x, weight = torch.randn(rows, 70, device="cuda"), torch.randn(70, columns, device="cuda").T
    ops.large_linear(x, weight, weight[:, 0])

for dtype in (torch.float32, torch.bfloat16):
    for shape, dim in [((3, 50257), 1), ((2, 393217), 1), ((1, 4_000_001), 1), ((5, 70, 33), 1)]:
        x = torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True)
        actlab.functional.softmax(x, dim).backward(x.detach())
    x = torch.randn(70, 130, dtype=dtype, device="cuda", requires_grad=True)
    for function in (actlab.functional.relu, actlab.functional.swish):
        function(x).backward(x.detach().T.contiguous().T)
torch.cuda.synchronize()
print("every operator ran")
