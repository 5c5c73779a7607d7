"""Times the gates, the operators on rows and the catalog beside eager, torch.compile and, if installed, Liger."""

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
from actlab.notebook.magic import build_cell
from actlab.operators import forms
from actlab.operators.gradients import as_tuple
from actlab.operators.packaged import packaged, packaged_source
from actlab.timing.recordings import folder_name
from actlab.timing.results import COMPILED, COPY, EAGER
from actlab.timing.sweep import dtype_name
from actlab.timing.timer import Call, time_together

FOLDER = Path(__file__).with_name("peer_runs")
FILES = ("gated", "norm_and_loss", "softmax", "catalog")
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


_LEARNED = """template <class Real> __device__ Real learned(Real x, Real a, Real b) { return a * x * sigmoid(b * x); }
ACTLAB_ACTIVATION(learned, "(Tensor x, Tensor a, Tensor b) -> Tensor")"""
_FORMS = {"gated": ("packed", "float8", "learned")}
_ELEMENTS = 1 << 28


@dataclass(frozen=True)
class Case:
    label: str
    reference: Callable[..., Any]
    ours: Callable[..., Any]
    liger: Callable[..., Any] | None = None
    shapes: Sequence[tuple[int, ...]] = (SHAPE,)  # of its floating-point inputs
    parts: tuple[str, ...] = ("forward",)
    has_labels: bool = False


def fingerprint_of(*files: str) -> str:
    return "+".join(
        part
        for one in files
        for part in (packaged_source(one).used_fingerprint, *map(forms.fingerprint, _FORMS.get(one, ())))
    )


def _liger(name: str) -> Callable[..., Any] | None:
    if not importlib.util.find_spec("liger_kernel"):
        return None
    importlib.import_module("torch.distributed.tensor")  # which Liger expects to be there
    return getattr(importlib.import_module("liger_kernel.transformers.functional"), f"liger_{name}")


def _on_halves(gate: Callable[..., Any] | None) -> Any:
    return gate and (lambda projection: gate(*projection.chunk(2, -1)))


def _in_float8_rows(gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    y = F.silu(gate.float()) * up
    scales = (y.abs().amax(-1, keepdim=True) / 448).clamp(min=torch.finfo(torch.float32).tiny)
    return (y / scales).to(torch.float8_e4m3fn), scales


def _gates() -> Iterator[Case]:
    gate = functools.partial(Case, shapes=[SHAPE, SHAPE], parts=("forward", "step"))
    swiglu, geglu, float8 = (tasks.TASKS[name].reference for name in ("swiglu", "geglu", "swiglu_float8"))
    yield gate("swiglu", swiglu, functional.swiglu, _liger("swiglu"))
    for label, width in (("halves", SHAPE[1]), ("odd halves", SHAPE[1] - 1)):
        functions = _on_halves(swiglu), functional.swiglu, _on_halves(_liger("swiglu"))
        yield gate(f"swiglu of a projection's {label}", *functions, shapes=[(SHAPE[0], 2 * width)])
    interleaved = (
        (lambda one: swiglu(one[:, ::2], one[:, 1::2])),
        functools.partial(functional.swiglu, interleaved=True),
    )
    yield gate("swiglu of its even and odd columns", *interleaved, shapes=[(SHAPE[0], 2 * SHAPE[1])])
    yield gate("geglu", geglu, functional.geglu)
    with_tanh = (functools.partial(one, approximate="tanh") for one in (geglu, functional.geglu))
    yield gate("geglu, tanh", next(with_tanh), next(with_tanh), _liger("geglu"))
    yield gate("swiglu to float8, groups of 128", float8, functional.swiglu_float8, parts=("forward",))
    by_rows = functools.partial(functional.swiglu_float8, group=None)
    yield gate("swiglu to float8, whole rows", _in_float8_rows, by_rows, parts=("forward",))
    learned = (lambda x, a, b: a * x * torch.sigmoid(b * x)), build_cell(_LEARNED)["learned"]
    yield Case("a·x·sigmoid(b·x), two learned scalars", *learned, shapes=[SHAPE, (1,), (1,)], parts=("step",))
    yield Case("the same, a row and a scalar", *learned, shapes=[SHAPE, SHAPE[1:], (1,)], parts=("step",))


def _norms_and_losses() -> Iterator[Case]:
    norm, loss = tasks.TASKS["rms_norm"], _liger("cross_entropy")
    liger = (own := _liger("rms_norm")) and functools.partial(own, eps=1e-6)
    assert norm.operator
    for width in (128, 768, 2048, 2560, 4096, 5120, 8192, 16384):
        shapes = [(_ELEMENTS // width, width), (width,)]
        yield Case(f"rms_norm, width {width:,}", norm.reference, norm.operator, liger, shapes, ("forward", "step"))
    for width in (32000, 50257, 128256, 262144):
        functions = _mean_loss, functional.cross_entropy, loss and functools.partial(loss, in_place=True)
        yield Case(f"cross_entropy, width {width:,}", *functions, [(3 * _ELEMENTS // width, width)], ("step",), True)


def _mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.to(torch.promote_types(logits.dtype, torch.float32)), labels)


def _softmaxes() -> Iterator[Case]:
    task = tasks.TASKS["softmax"]
    for width in sorted({8, 32, 40, 128, 197, 1025, 262144, *task.row_widths}):
        shapes = [(min(_ELEMENTS // min(width, 1024), 3 * _ELEMENTS // width), width)]
        parts = ("forward", "backward")[: 1 + (width > 256)]
        yield Case(f"width {width:,}", task.reference, functional.softmax, _liger("softmax"), shapes, parts)


def _catalog() -> Iterator[Case]:
    for name, reference in CATALOG.items():
        yield Case(name, reference, getattr(packaged("catalog", torch.device("cuda")), name))


def cases(file: str) -> Iterator[Case]:
    return dict(zip(FILES, (_gates, _norms_and_losses, _softmaxes, _catalog), strict=True))[file]()


def _call(part: str, function: Callable[..., Any], inputs: Sequence[Tensor], grad_y: Tensor) -> Call:
    if part == "forward":
        return functools.partial(function, *inputs)
    given = [one.detach().requires_grad_(one.is_floating_point()) for one in inputs]
    leaves = [one for one in given if one.requires_grad]
    if part == "step":
        return lambda: torch.autograd.grad(y := function(*given), leaves, grad_y.to(y.dtype))
    return functools.partial(torch.autograd.grad, function(*given), leaves, grad_y, retain_graph=True)


def measure(case: Case, part: str, dtype: torch.dtype) -> dict[str, float]:
    """Each contender's median, in ms."""
    random = functools.partial(torch.randn, device="cuda", dtype=dtype)
    floats, (rows, width) = [random(shape) for shape in case.shapes], case.shapes[0]
    inputs = [*floats, *[torch.randint(width, (rows,), device="cuda")] * case.has_labels]
    results = as_tuple(case.ours(*inputs))
    grad_y, written = random(results[0].shape), sum(one.nbytes for one in results)
    del results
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

    def renew() -> None:
        """Liger writes over a gate's inputs, a norm's incoming gradient, and the logits."""
        for one in (*floats, grad_y) if part == "step" else ():
            one.normal_()

    renew()
    _require_right(case, part, inputs, grad_y)
    read = sum(one.nbytes for one in floats)
    forward, backward = read + written, 2 * read + written
    moved = {"forward": forward, "backward": backward, "step": forward + backward}[part]
    calls[COPY] = random(moved // 2 // dtype.itemsize).clone
    return {name: timing.median_ms for name, timing in time_together(calls, before_each=renew).items()}


def _require_right(case: Case, part: str, inputs: Sequence[Tensor], grad_y: Tensor) -> None:
    def last_rows(one: Tensor, dtype: torch.dtype) -> Tensor:
        own = one[-128:] if one.dim() > 1 or not one.is_floating_point() else one
        return own.to(dtype) if own.is_floating_point() else own

    got, wanted = (
        as_tuple(_call(part, function, [last_rows(one, dtype) for one in inputs], last_rows(grad_y, dtype))())
        for function, dtype in ((case.ours, grad_y.dtype), (case.reference, torch.float64))
    )
    for own, exact in zip(got, wanted, strict=True):
        allowed = max(1e-6 if own.numel() > 1 else 1e-4, 2 * torch.finfo(own.dtype).eps) * exact.double().norm()
        if not (own.double() - exact.double()).norm() <= allowed:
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
        "kernels": fingerprint_of(file),
    }
    lines = ",\n".join(map(json.dumps, rows))
    write_atomically(
        FOLDER / folder_name(card) / f"{file}.json", f'{json.dumps(head)[:-1]}, "rows": [\n{lines}\n]}}\n'.encode()
    )


def recorded_peers(card: str, file: str) -> dict[str, Any] | None:
    path = FOLDER / folder_name(card) / f"{file}.json"
    return json.loads(path.read_bytes()) if path.is_file() else None
