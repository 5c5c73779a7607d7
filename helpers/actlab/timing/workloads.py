"""What is timed at one size: the inputs, the call, and how its result is judged."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from .. import tasks
from .timer import Call

Shape = tuple[int, ...]
Contender = Callable[..., Any]


def shape_of(elements: int) -> Shape:
    return (elements // 8192, 8192) if elements % 8192 == 0 else (1, elements)


class Forward:
    """One call without gradients: x is read once and y is written once."""

    name = "forward"
    passes = 2
    tensors_at_peak = 6  # x, y, a copy's target and the intermediates of eager
    shapes = [*(shape_of(1 << power) for power in (10, 14, 18, 20, 22, 24, 26, 28)), tasks.FULL_SHAPE]

    def __init__(self, task: tasks.Task, shape: Shape, dtype: torch.dtype) -> None:
        self.task, self.shape, self.dtype = task, shape, dtype
        self.bytes_moved = self.passes * math.prod(shape) * dtype.itemsize
        self._generator = torch.Generator("cuda").manual_seed(0)
        self.inputs = [self.random(shape), *(self.random(shape[-1:]) for _ in task.row_arguments)]

    def random(self, shape: Shape) -> Tensor:
        return torch.randn(shape, dtype=self.dtype, device="cuda", generator=self._generator)

    def bind(self, contender: Contender) -> Call:
        return functools.partial(contender, *self.inputs)

    def eager(self) -> Call:
        return self.bind(self.task.reference)

    def compiled(self) -> Call:
        return self.bind(torch.compile(self.task.reference, fullgraph=True, dynamic=False))

    def copy(self) -> Call | None:
        return self.inputs[0].clone

    def renew(self) -> None:
        """New values at the same addresses, which a remembered result would not match."""
        self.inputs[0].data.normal_(generator=self._generator)

    def error(self, output: Any) -> float:
        """The norm-wise error, or infinity if any element is off by more than rounding explains."""
        if not tasks.is_course_task(self.task):
            return self._error([(output, self.task.reference(*self.inputs))])
        x, rows = self.inputs[0], [row.float() for row in self.inputs[1:]]
        if not isinstance(output, Tensor) or output.shape != x.shape:
            return math.inf
        step = max(1, (1 << 25) // math.prod(x.shape[1:]))  # in slices, to leave the memory to the timing
        slices = zip(output.split(step), x.split(step), strict=True)
        return self._error((got, self.task.reference(part.float(), *rows)) for got, part in slices)

    def _error(self, pairs: Iterable[tuple[Any, Tensor]]) -> float:
        tolerance = max(2e-3, 8 * torch.finfo(self.dtype).eps)
        off = size = 0.0
        for got, wanted in pairs:
            if not isinstance(got, Tensor) or got.shape != wanted.shape:
                return math.inf
            difference, norm = got.to(wanted.dtype) - wanted, float(wanted.float().norm())
            typical = norm / math.sqrt(wanted.numel())
            if not bool((difference.abs() <= tolerance * (wanted.abs() + typical)).all()):
                return math.inf
            off, size = math.hypot(off, float(difference.float().norm())), math.hypot(size, norm)
        return off / size if size else 0.0


class Training(Forward):
    """Forward, then backward: five passes, for x and y and then x and the two gradients."""

    name = "training"
    passes = 5
    tensors_at_peak = 12
    shapes = [*(shape_of(1 << power) for power in (16, 20, 24)), tasks.TRAINING_SHAPE]

    def __init__(self, task: tasks.Task, shape: Shape, dtype: torch.dtype) -> None:
        super().__init__(task, shape, dtype)
        self.inputs = [tensor.requires_grad_() for tensor in self.inputs]
        self._grad_y = self.random(shape)

    def bind(self, contender: Contender) -> Call:
        return functools.partial(_gradients, contender, self.inputs, self._grad_y)

    def copy(self) -> Call:
        return self.random((self.bytes_moved // self.dtype.itemsize // 2,)).clone

    def error(self, output: Any) -> float:
        precise = torch.promote_types(self.dtype, torch.float32)
        inputs = [tensor.detach().to(precise).requires_grad_() for tensor in self.inputs]
        wanted = _gradients(self.task.reference, inputs, self._grad_y.to(precise))
        return max(self._error([pair]) for pair in zip(output, wanted, strict=True))


def _gradients(function: Contender, inputs: list[Tensor], grad_y: Tensor) -> tuple[Tensor, ...]:
    with torch.enable_grad():
        return torch.autograd.grad(function(*inputs), inputs, grad_y)


class Model(Forward):
    """The task's whole model, without gradients. A contender is a class with the model's constructor."""

    name = "model"
    shapes = [(batch, tasks.MODEL_WIDTH) for batch in (16, 64, 256, 512, tasks.MODEL_BATCH)]

    def __init__(self, task: tasks.Task, shape: Shape, dtype: torch.dtype) -> None:
        super().__init__(task, shape, dtype)
        del self.inputs[1:]
        self.bytes_moved += shape[-1] ** 2 * dtype.itemsize
        assert task.model
        self._reference = self._build(task.model)

    def _build(self, model_class: Contender) -> torch.nn.Module:
        width = self.inputs[0].shape[-1]
        with torch.random.fork_rng([torch.cuda.current_device()]), torch.device("cuda"):
            torch.cuda.manual_seed(0)
            return model_class(width, width, (width,)).to(self.dtype)

    def bind(self, contender: Contender) -> Call:
        model = self._build(contender)
        model.load_state_dict(self._reference.state_dict())
        return super().bind(model)

    def eager(self) -> Call:
        return super().bind(self._reference)

    def compiled(self) -> Call:
        return super().bind(torch.compile(self._reference, fullgraph=True, dynamic=False))

    def copy(self) -> None:
        return None  # arithmetic is the limit here, not memory

    def error(self, output: Any) -> float:
        weights = {name: value.double() for name, value in self._reference.state_dict().items()}
        wanted = torch.func.functional_call(self._reference, weights, (self.inputs[0].double(),))
        if not isinstance(output, Tensor) or output.shape != wanted.shape:
            return math.inf
        error = float((output - wanted).norm() / wanted.norm())
        return error if error < 2e-2 else math.inf  # a model may trade digits for speed; `error` shows how many


class Given(Forward):
    """Forward on the caller's own inputs."""

    def __init__(self, task: tasks.Task, inputs: list[Any], *, is_elementwise: bool) -> None:
        self.task, self.inputs, self.shape, self.dtype = task, inputs, tuple(inputs[0].shape), inputs[0].dtype
        self.bytes_moved, self._is_elementwise = self.passes * inputs[0].nbytes, is_elementwise

    def copy(self) -> Call | None:
        return super().copy() if self._is_elementwise else None

    def renew(self) -> None:
        self.inputs[0].data.copy_(self.inputs[0].flatten().flip(0).view(self.shape))


WORKLOADS: dict[str, type[Forward]] = {kind.name: kind for kind in (Forward, Training, Model)}
