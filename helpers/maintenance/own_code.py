"""Measures what a learner's own code gets: the wait after an edit, and the speed of a formula."""

import datetime
import functools
import json
import statistics
import time
import uuid
from pathlib import Path
from typing import Any

import torch

from actlab.common.files import write_atomically
from actlab.compiler.project import of_source
from actlab.compiler.source import Source
from actlab.course import location
from actlab.operators.library import library_for
from actlab.timing.timer import time_together

RECORD = Path(__file__).with_suffix(".json")
SHAPE = (16384, 14336)

_KERNEL = """#include "packs.cuh"
__global__ void swish(const float* x, float* y, int64_t n) {
  const int64_t i = thread_index();
  if (i < n) y[i] = x[i] / (1 + expf(-x[i]));
}"""
_FORMULAS = {"x * sigmoid(x)": ["x"], "gate * sigmoid(gate) * up": ["gate", "up"]}


def _edited(text: str, device: torch.device) -> Any:
    source = Source.from_text("cell", f"{text}\n// {uuid.uuid4()}", [location.PACKAGED / "kernels"])
    return library_for(of_source(source), device, checked=True)


def _from_edit_to_result(device: torch.device) -> float:
    x, start = torch.ones(1024, device=device), time.perf_counter()
    _edited(_KERNEL, device).swish[4, 256](x, x, 1024)
    x.sum().item()
    return time.perf_counter() - start


def _formula(expression: str, names: list[str]) -> dict[str, Any]:
    parameters, arguments = (", ".join(f"{kind} {name}" for name in names) for kind in ("Real", "Tensor"))
    text = (
        f'#include "elementwise.cuh"\ntemplate <class Real> __device__ Real f({parameters}) {{ return {expression}; }}'
    )
    start = time.perf_counter()
    built = _edited(f'{text}\nACTLAB_ACTIVATION(f, "({arguments}) -> Tensor")', torch.device("cuda"))
    row: dict[str, Any] = {"formula": expression, "build (s)": round(time.perf_counter() - start, 1)}
    for dtype in (torch.float32, torch.bfloat16):
        random = functools.partial(torch.randn, device="cuda", dtype=dtype)
        grad_y, *inputs = (random(SHAPE) for _ in range(len(names) + 1))
        passes = {"forward": (built.f, inputs, 1), "backward": (built.f_backward, [grad_y, *inputs], len(names))}
        for name, (operator, tensors, results) in passes.items():
            copy = random(grad_y.numel() * (len(tensors) + results) // 2).clone
            times = time_together({"own": functools.partial(operator, *tensors), "copy": copy})
            row[f"{name}, {str(dtype).removeprefix('torch.')}"] = round(
                times["copy"].median_ms / times["own"].median_ms, 3
            )
    return row


def record_own_code() -> None:
    waits = {
        name: round(statistics.median(_from_edit_to_result(torch.device(kind)) for _ in range(7)), 2)
        for name, kind in {"on the GPU": "cuda", "on the emulator, with its checks": "cpu"}.items()
    }
    document = {
        "setting": f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {datetime.date.today()}",
        "waits": waits,
        "formulas": [_formula(*pair) for pair in _FORMULAS.items()],
    }
    write_atomically(RECORD, f"{json.dumps(document, indent=1)}\n".encode())
    print(document, flush=True)
