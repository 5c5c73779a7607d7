"""What several test files share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from actlab.tasks import TASKS

ROOT = Path(__file__).resolve().parents[1]
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
# The others have tests of their own, in test_norm_and_loss.py and test_forms.py.
ACTIVATIONS = {name: task for name, task in TASKS.items() if name not in ("rms_norm", "cross_entropy", "swiglu_float8")}
each_task = pytest.mark.parametrize("task", ACTIVATIONS.values(), ids=ACTIVATIONS)
_ELEMENTWISE = {name: task for name, task in TASKS.items() if task.signature.is_elementwise}
each_elementwise = pytest.mark.parametrize("task", _ELEMENTWISE.values(), ids=_ELEMENTWISE)
_OF_X = {name: task for name, task in _ELEMENTWISE.items() if task.signature.main.name == "x"}
each_function_of_x = pytest.mark.parametrize("task", _OF_X.values(), ids=_OF_X)  # neither a gate nor softmax
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
needs_jit_trace = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 has no torch.jit.trace")

VIEWS = {
    "transposed": lambda x: x.T,
    "step-sliced": lambda x: x[::2, ::3],
    "expanded": lambda x: x[:1].expand(5, -1),
    "offset": lambda x: x.flatten()[1:-2],
    "offset rows": lambda x: x[1:],
    "narrowed": lambda x: x[:, 1:-1],
    "overlapping": lambda x: x.flatten().unfold(0, 8, 3),
    "permuted": lambda x: x[:36].unflatten(0, (3, 3, 4)).permute(2, 0, 3, 1),
}


def arguments_for(task, x):
    others = task.signature.arguments[1:]
    return [x, *(torch.randn(one.shape(x.shape), dtype=x.dtype, device=x.device) for one in others)]


def names_after_x(task):
    return [argument.name for argument in task.signature.arguments[1:]]


def last_rows(tensors):
    return [one[-3:] if one.dim() == 2 else one for one in tensors]


def assert_matches(got, task, arguments):
    wanted = task.reference(*(argument.double() for argument in arguments))
    torch.testing.assert_close(got, wanted.to(arguments[-1].dtype), equal_nan=True)


def require_gpu_memory(gigabytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gigabytes * 1e9:
        pytest.skip(f"needs {gigabytes} GB of free GPU memory")


def environment(**changes):
    paths = [str(ROOT / "helpers"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | {name: str(value) for name, value in changes.items()}


def python(*arguments, cwd=None, **changes):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment(**changes), cwd=cwd, capture_output=True, text=True, timeout=900)


def scaling_source(factor="2.0f"):
    """A whole operator, `scale`, as a cell would hold it."""
    return f"""__global__ void scale_kernel(const float* x, float* y, int64_t n) {{
  const int64_t i = thread_index();
  if (i < n) y[i] = {factor} * x[i];
}}
Tensor scale(Tensor x) {{
  Tensor y = output_like(x); const int64_t n = x.numel();
  scale_kernel<<<blocks_for(n, 4), 4, 0, current_stream(x)>>>(elements<float>(x), elements<float>(y), n);
  return y;
}}
ACTLAB_OPERATOR(scale, "(Tensor x) -> Tensor")
"""


def write_files_of(page, folder):
    """Each C++ example of a page that starts with its file's name."""
    for text, name in re.findall(r"```c\+\+\n(// (\w+\.cu)\n.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        (folder / name).write_text(text)


def write_scaling_file(path, factor="2.0f"):
    path.write_text('#include "elementwise.cuh"\n' + scaling_source(factor))
    return path


def with_gradients(function, *arguments):
    """The result, and the gradient of each floating-point argument for an incoming one of both signs."""
    given = [one.detach().requires_grad_(one.is_floating_point()) for one in arguments]
    y = function(*given)
    incoming = (torch.arange(y.numel(), device=y.device) % 7 - 2.5).view(y.shape).to(y.dtype)
    return y, *torch.autograd.grad(y, [one for one in given if one.requires_grad], incoming)
