"""What a learner waits for besides the GPU: a rebuild, a load from the cache, the emulator."""

import functools
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import torch

from .. import tasks
from ..compiler import toolchain
from ..compiler.project import of_source
from ..compiler.source import Source
from ..course import location
from ..operators.library import library_for
from ..operators.packaged import packaged_project, packaged_source
from .workloads import Forward

_CPU = torch.device("cpu")
_TIME_A_LOAD = """
import sys, time
sys.path.insert(0, sys.argv[1])
import actlab, torch
torch.zeros(1, device=actlab.device())
start = time.perf_counter()
actlab.load(sys.argv[2])
print(time.perf_counter() - start)
"""


def measure_costs(task: tasks.Task) -> dict[str, float]:
    costs = {}
    for device in dict.fromkeys([toolchain.device(), _CPU]):
        # What every file shares is built once, and is no part of a rebuild.
        library_for(packaged_project(task.file), device, checked=False)
        edited = Source.from_text("edited.cu", f"{packaged_source(task.file).text}\n// {uuid.uuid4()}")
        compiler = "nvcc" if device.type == "cuda" else "host compiler"
        costs[f"rebuild, {compiler} (s)"] = _seconds(
            functools.partial(library_for, checked=False), of_source(edited), device
        )
    file = location.PACKAGED / "kernels" / f"{task.file}.cu"
    command = [sys.executable, "-c", _TIME_A_LOAD, str(Path(__file__).parents[2]), str(file)]
    costs["load from the cache (s)"] = float(subprocess.run(command, capture_output=True, check=True).stdout)
    inputs = Forward(task, (256, 4096), torch.float32, "cpu").inputs
    unchecked = library_for(packaged_project(task.file), _CPU, checked=False)
    for label, name in {"naive": f"{task.name}_naive", "tuned": task.name}.items():
        operator = getattr(unchecked, name) if task.is_one_operator or label == "naive" else task.operator
        assert operator
        seconds = statistics.median(_seconds(operator, *inputs) for _ in range(5))
        costs[f"emulator, {label} (ns an element)"] = seconds / inputs[0].numel() * 1e9
    return {name: float(f"{value:.3g}") for name, value in costs.items()}


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start
