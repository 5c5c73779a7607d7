"""The problems, once: reference, signature, shapes and our operator."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import functional
from ..operators import packaged
from .signature import Argument, Kind, Signature, Structure

FULL_SHAPE = (4096, 393216)
TRAINING_SHAPE = (32768, 8192)
MODEL_BATCH, MODEL_WIDTH = 1024, 8192
_OTHER_SLOPES = (("negative_slope", 0.2), ("negative_slope", 3.0))
_BLOCK_SIZES = {f"naive, {n} a block": ("leaky_relu_naive", {"block_size": n}) for n in (32, 64, 128, 512, 1024)}
_ONE_TENSOR = Signature()
_GATE = Signature((Argument("gate"), Argument("up")))
_ROWS = functools.partial(Signature, structure=Structure.ROW_WISE, ranks=(2, 1, 3, 4))
_LABELS = Argument("labels", Kind.PER_ROW, torch.int64, torch.tensor([0, 2, 1, 2, 0]))


@dataclass(frozen=True)
class Task:
    name: str
    reference: Callable[..., Any]
    operator: Callable[..., Any] | None = None
    signature: Signature | None = None  # None until it has been found by probing the reference
    baselines: Mapping[str, Callable[..., Tensor]] = field(default_factory=dict)  # beyond eager, compile, copy
    model: type[torch.nn.Module] | None = None  # the reference behind a linear layer, if the task has one
    other_settings: tuple[tuple[str, Any], ...] = ()  # keywords of the reference, away from their defaults
    # What its lessons time besides NAME_naive and NAME: a label, an operator of its file, and that one's keywords.
    variants: Mapping[str, tuple[str, Mapping[str, int]]] = field(default_factory=dict)
    with_inplace: Callable[..., Tensor] | None = None  # PyTorch's function that takes inplace=True
    shared_file: str | None = None  # in kernels/, if it is not named after the task
    form: str | None = None  # of a formula in that file, if that is what `operator` runs
    full_shape: tuple[int, int] = FULL_SHAPE
    row_widths: tuple[int, ...] = (256, 1024, 8192, 32768, 50257, 131072, 393216)  # if it works row by row
    is_one_operator: bool = True  # else `operator` is a form or several operators, and its file has none like it
    has_gradient: bool = True

    @property
    def file(self) -> str:
        return self.shared_file or self.name


def _swish(x: Tensor) -> Tensor:
    return x * torch.sigmoid(x)


def _chain(x: Tensor, add_value: Tensor) -> Tensor:
    return F.hardtanh(F.gelu(torch.tanh(_swish(x + add_value))), -1.0, 1.0)


def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def _geglu(gate: Tensor, up: Tensor, approximate: str = "none") -> Tensor:
    return F.gelu(gate, approximate=approximate) * up


def _softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Of each row, in at least float32, as language models compute it."""
    return F.cross_entropy(logits.to(torch.promote_types(logits.dtype, torch.float32)), labels, reduction="none")


def _swiglu_float8(gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    """With a scale for each 128 values of a row."""
    wide = torch.promote_types(gate.dtype, torch.float32)
    groups = _swiglu(gate.to(wide), up.to(wide)).unflatten(-1, (-1, 128))
    scales = (groups.abs().amax(-1) / 448).clamp(min=torch.finfo(torch.float32).tiny)
    return (groups / scales[..., None]).flatten(-2).to(torch.float8_e4m3fn), scales.float()


class ChainModel(torch.nn.Module):
    def __init__(self, in_features: int, out_features: int, add_value_shape: Sequence[int]) -> None:
        super().__init__()
        self.matmul = torch.nn.Linear(in_features, out_features)
        self.add_value = torch.nn.Parameter(torch.randn(add_value_shape))

    def forward(self, x: Tensor) -> Tensor:
        return _chain(self.matmul(x), self.add_value)


TASKS = {
    task.name: task
    for task in (
        Task("relu", torch.relu, functional.relu, _ONE_TENSOR, with_inplace=F.relu),
        Task(
            "leaky_relu",
            F.leaky_relu,
            functional.leaky_relu,
            _ONE_TENSOR,
            other_settings=_OTHER_SLOPES,
            variants=_BLOCK_SIZES,
            with_inplace=F.leaky_relu,
        ),
        Task("selu", torch.selu, functional.selu, _ONE_TENSOR, with_inplace=F.selu),
        Task(
            "swish",
            _swish,
            functional.swish,
            _ONE_TENSOR,
            {"F.silu": F.silu},
            variants={"float4": ("swish_float4", {})},
            with_inplace=F.silu,
        ),
        Task("fused_chain", _chain, functional.fused_chain, Signature.with_rows(["add_value"]), model=ChainModel),
        Task("swiglu", _swiglu, functional.swiglu, _GATE, shared_file="gated"),
        Task("geglu", _geglu, functional.geglu, _GATE, other_settings=(("approximate", "tanh"),), shared_file="gated"),
        Task("softmax", _softmax, functional.softmax, _ROWS()),
        Task(
            "rms_norm",
            _rms_norm,
            packaged.rms_norm,
            _ROWS((Argument("x"), Argument("weight", Kind.ROW))),
            shared_file="norm_and_loss",
            full_shape=(196608, 8192),
            row_widths=(128, 512, 2048, 4096, 8192, 16384),
        ),
        Task(
            "cross_entropy",
            _cross_entropy,
            functools.partial(functional.cross_entropy, reduction="none"),
            _ROWS((Argument("logits"), _LABELS), ranks=(2,), least_width=3),
            shared_file="norm_and_loss",
            row_widths=(1024, 8192, 32000, 50257, 128256, 262144),
            is_one_operator=False,
        ),
        Task(
            "swiglu_float8",
            _swiglu_float8,
            functional.swiglu_float8,
            _ROWS(_GATE.arguments, results=2, width_step=128, least_width=128),
            shared_file="gated",
            form="float8",
            full_shape=(32768, 14336),
            row_widths=(1024, 4096, 14336),
            is_one_operator=False,
            has_gradient=False,
        ),
    )
}


def resolve(task: str | Task | Callable[..., Any]) -> Task:
    """The task of that name, or one made from a reference callable."""
    if isinstance(task, Task):
        return task
    if callable(task):
        return Task(name_of(task, "the reference"), task)
    if not isinstance(task, str) or task not in TASKS:
        raise ValueError(f"unknown task {task!r}: expected one of {', '.join(TASKS)}")
    return TASKS[task]


def name_of(function: Callable[..., object], if_unnamed: str) -> str:
    inner = getattr(function, "func", function)  # of a partial
    name: str = getattr(inner, "__name__", type(inner).__name__)
    owner = getattr(getattr(inner, "__self__", None), "__name__", name)
    return if_unnamed if name == "<lambda>" else owner if name == "apply" else name


def is_course_task(task: Task) -> bool:
    return TASKS.get(task.name) is task
