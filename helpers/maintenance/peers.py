"""Times the gates, softmax and the catalog beside eager PyTorch, torch.compile and, if it is installed, Liger."""

import datetime
import functools
import importlib.metadata
import importlib.util
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
import torch.nn.functional as F
from torch import Tensor

from actlab import functional, tasks
from actlab.common.files import write_atomically
from actlab.operators.packaged import packaged, packaged_source
from actlab.timing.recordings import folder_name
from actlab.timing.results import COMPILED, COPY, EAGER
from actlab.timing.special_workloads import RowWidths
from actlab.timing.sweep import dtype_name
from actlab.timing.timer import Call, time_together

FOLDER = Path(__file__).with_name("peer_runs")
FILES = ("gated", "softmax", "catalog")
DTYPES = (torch.float32, torch.bfloat16)
OURS, LIGER = "actlab", "Liger"
SHAPE = (16384, 14336)
CATALOG: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "mish": F.mish,
    "softplus": F.softplus,
    "elu": F.elu,
}


@dataclass(frozen=True)
class Case:
    label: str
    reference: Callable[..., Tensor]
    ours: Callable[..., Tensor]
    liger: Callable[..., Tensor] | None = None
    shape: tuple[int, ...] = SHAPE
    inputs: int = 1
    parts: tuple[str, ...] = ("forward",)
    takes_halves: bool = False


def _liger(module: str, name: str) -> Callable[..., Tensor] | None:
    is_installed = importlib.util.find_spec("liger_kernel")
    return getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name).apply if is_installed else None


def cases(file: str) -> Iterator[Case]:
    if file == "gated":
        gate = functools.partial(Case, inputs=2, parts=("forward", "step"))
        swiglu, geglu = tasks.TASKS["swiglu"].reference, tasks.TASKS["geglu"].reference
        silu_and_mul = _liger("swiglu", "LigerSiLUMulFunction")
        with_tanh = (
            functools.partial(geglu, approximate="tanh"),
            functools.partial(functional.geglu, approximate="tanh"),
        )
        yield gate("swiglu", swiglu, functional.swiglu, silu_and_mul)
        yield gate("swiglu, halves", swiglu, functional.swiglu, silu_and_mul, takes_halves=True)
        yield gate("swiglu, odd halves", swiglu, functional.swiglu, silu_and_mul, (16384, 14335), takes_halves=True)
        yield gate("geglu", geglu, functional.geglu)
        yield gate("geglu, tanh", *with_tanh, _liger("geglu", "LigerGELUMulFunction"))
    if file == "softmax":
        functions = tasks.TASKS["softmax"].reference, functional.softmax, _liger("softmax", "LigerSoftmaxFunction")
        for width in sorted({1025, 262144, *(width for _, width in RowWidths.shapes)} - {256}):
            shape = min(1 << 18, (3 << 28) // width), width
            yield Case(f"width {width:,}", *functions, shape=shape, parts=("forward", "backward"))
    if file == "catalog":
        for name, reference in CATALOG.items():
            yield Case(name, reference, getattr(packaged("catalog", torch.device("cuda")), name))


def _call(part: str, function: Callable[..., Tensor], inputs: Sequence[Tensor], grad_y: Tensor) -> Call:
    if part == "forward":
        return functools.partial(function, *inputs)
    leaves = [one.detach().requires_grad_() for one in inputs]
    if part == "step":
        return lambda: torch.autograd.grad(function(*leaves), leaves, grad_y)
    return functools.partial(torch.autograd.grad, function(*leaves), leaves, grad_y, retain_graph=True)


def measure(case: Case, part: str, dtype: torch.dtype) -> dict[str, float]:
    """Each contender's median, in ms."""
    random = functools.partial(torch.randn, device="cuda", dtype=dtype)
    rows, width = case.shape
    storage = random(rows, 2 * width) if case.takes_halves else random(case.inputs * rows, width)
    inputs, grad_y = storage.chunk(case.inputs, int(case.takes_halves)), random(case.shape)
    torch.compiler.reset()
    functions = {EAGER: case.reference, COMPILED: torch.compile(case.reference, fullgraph=True, dynamic=False)}
    functions |= {OURS: case.ours} | ({LIGER: case.liger} if case.liger else {})
    calls: dict[str, Call] = {}
    for name, function in functions.items():
        try:
            calls[name] = _call(part, function, inputs, grad_y)
            calls[name]()
        except RuntimeError:
            if name != LIGER:  # which refuses some widths
                raise
            calls.pop(name, None)
    _require_right(case, part, inputs, grad_y)
    forward, backward = case.inputs + 1, 2 * case.inputs + 1
    passes = {"forward": forward, "backward": backward, "step": forward + backward}[part]
    calls[COPY] = random(passes * grad_y.numel() // 2).clone
    # Liger's backward writes over the inputs of a gate.
    timings = time_together(calls, before_each=storage.normal_ if part == "step" else lambda: None)
    return {name: timing.median_ms for name, timing in timings.items()}


def _require_right(case: Case, part: str, inputs: Sequence[Tensor], grad_y: Tensor) -> None:
    got, wanted = (
        _call(part, function, [one[-64:].to(dtype) for one in inputs], grad_y[-64:].to(dtype))()
        for function, dtype in ((case.ours, grad_y.dtype), (case.reference, torch.float64))
    )
    for own, exact in zip(got, wanted, strict=True):
        if not (own - exact).norm() <= max(1e-6, 2 * torch.finfo(own.dtype).eps) * exact.norm():
            raise SystemExit(f"{case.label} is not recorded: its {part} result in {own.dtype} is wrong")


def record_peers(file: str) -> None:
    rows: list[dict[str, Any]] = []
    with torch._functorch.config.patch(donated_buffer=False):  # a compiled backward may then run again
        for case in cases(file):
            for part, dtype in ((part, dtype) for part in case.parts for dtype in DTYPES):
                times = measure(case, part, dtype)
                rows.append({"label": case.label, "part": part, "dtype": dtype_name(dtype), "ms": times})
                print(rows[-1], flush=True)
    card, has_liger = torch.cuda.get_device_name(), any(LIGER in row["ms"] for row in rows)
    versions = f"torch {torch.__version__}" + (
        f", Liger {importlib.metadata.version('liger-kernel')}" if has_liger else ""
    )
    head = {
        "card": card,
        "setting": f"{versions}, {datetime.date.today()}",
        "kernels": packaged_source(file).used_fingerprint,
    }
    lines = ",\n".join(map(json.dumps, rows))
    write_atomically(
        FOLDER / folder_name(card) / f"{file}.json", f'{json.dumps(head)[:-1]}, "rows": [\n{lines}\n]}}\n'.encode()
    )


def recorded_peers(card: str, file: str) -> dict[str, Any] | None:
    path = FOLDER / folder_name(card) / f"{file}.json"
    return json.loads(path.read_bytes()) if path.is_file() else None
