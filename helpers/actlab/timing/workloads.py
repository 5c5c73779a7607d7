"""What is timed at one size: the inputs, the call, and how its result is judged."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import tasks
from ..checking.agreement import ROUGH, USUAL, Expected, ReferenceRefused
from ..checking.gpu_errors import typed_out_of_memory
from ..checking.inputs import given_value
from ..common.errors import Declined
from ..emulator.redzones import span
from ..operators.gradients import as_tuple
from ..tasks.signature import Shape, Signature, Structure
from .timer import Call

Contender = Callable[..., Any]

ANY_SUM = 1 << 30  # terms, for which nothing within a hundredth is remarked on
_SLICE = 1 << 25  # elements that are compared at once, to leave the memory to the timing


@dataclass(frozen=True)
class Comparison:
    agrees: bool
    error: float | None  # norm-wise
    is_approximate: bool = False  # further off than `check` allows by default

    def remark(self, name: str, dtype: str) -> str:
        how_far = f"off by {100 * self.error:.2g}% overall" if self.error else "off"
        return f"{name} is {how_far} in {dtype}, which actlab.check calls wrong unless its tolerance= allows it."


def shape_of(elements: int) -> Shape:
    return (elements // 8192, 8192) if elements % 8192 == 0 else (1, elements)


class Forward:
    """One call without gradients: each input is read once, and each result is written once."""

    name = "forward"
    shapes = [*(shape_of(1 << power) for power in (10, 14, 18, 20, 22, 24, 26, 28)), tasks.FULL_SHAPE]
    axis = "tensor size (elements)"

    @classmethod
    def shapes_for(cls, task: tasks.Task) -> list[Shape]:
        return [task.full_shape if shape == tasks.FULL_SHAPE else shape for shape in cls.shapes]

    @staticmethod
    def along_axis(shape: Shape) -> int:
        return math.prod(shape)

    @staticmethod
    def tensors_at_peak(signature: Signature) -> int:
        """Inputs and results, as many again for the copy, and two intermediates of eager."""
        return 2 * (len(signature.generated) + signature.results) + 2

    @staticmethod
    def suits(task: tasks.Task) -> bool:
        return True

    def __init__(self, task: tasks.Task, shape: Shape, dtype: torch.dtype, device: str = "cuda") -> None:
        assert task.signature
        self.device = device
        self.task, self.signature, self.shape, self.dtype = task, task.signature.in_dtype(dtype), shape, dtype
        self._generator = torch.Generator(self.device).manual_seed(0)
        self.inputs = self._make_inputs()
        self.bytes_moved = self._count_bytes()

    @property
    def x(self) -> Tensor:
        return self.inputs[self.signature.arguments.index(self.signature.main)]

    def _make_inputs(self) -> list[Any]:
        values = [
            self.random(one.shape(self.shape), one.dtype)
            if one.is_generated and self.signature.is_resizable
            else given_value(self.signature, one, self.shape)
            for one in self.signature.arguments
        ]
        pairs = zip(values, self.signature.arguments, strict=True)
        # A copy of the example's own tensors, which `renew` must not change.
        return [
            value.to(self.device, copy=value is one.example) if isinstance(value, Tensor) else value
            for value, one in pairs
        ]

    def _count_bytes(self) -> int:
        return self.signature.bytes_read(self.inputs) + sum(one.nbytes for one in self._results())

    def _results(self) -> tuple[Tensor, ...]:
        try:
            with typed_out_of_memory():
                return as_tuple(self.task.reference(*self.inputs))
        except (torch.OutOfMemoryError, Declined):
            raise
        except Exception as error:
            message = f"for a main tensor of shape {self.shape}, the reference raised {type(error).__name__}: {error}"
            raise ReferenceRefused(message) from None

    def random(self, shape: Shape, dtype: torch.dtype | None = None) -> Tensor:
        return torch.randn(shape, dtype=dtype or self.dtype, device=self.device, generator=self._generator)

    def bind(self, contender: Contender) -> Call:
        return functools.partial(contender, *self.inputs)

    def eager(self) -> Call:
        return self.bind(self.task.reference)

    def compiled(self) -> Call:
        return self.bind(torch.compile(self.task.reference, fullgraph=True, dynamic=False))

    def copy(self) -> Call | None:
        is_plain = self.x.is_contiguous() and self.x.storage_offset() == 0 and not self.x.requires_grad
        if is_plain and self.bytes_moved == 2 * self.x.nbytes:
            return self.x.clone
        return self.random((self.bytes_moved // self.dtype.itemsize // 2,)).clone

    def restore(self) -> None:
        """Undoes what a call did to the inputs."""

    def renew(self) -> None:
        """New values at the same addresses, which a remembered result would not match."""
        if self.signature.is_resizable:
            self.x.data.normal_(generator=self._generator)
        elif self.x.is_floating_point():
            self.x.data.copy_(self.x.flatten().flip(0).view(self.x.shape))

    def compare(self, output: Any, *, judge: bool) -> Comparison:
        """Without `judge`, only the error is measured."""
        results = as_tuple(output)
        if not all(type(one) is Tensor for one in results):
            return Comparison(False, None)
        return compare_parts(self._parts(results), self.dtype, judge, self.signature.terms(self.x, results))

    def _parts(self, results: Sequence[Tensor]) -> Iterator[tuple[Sequence[Tensor], Expected]]:
        rows = self.shape[0] if len(self.shape) > 1 and self.signature.structure is not Structure.OPAQUE else None
        if rows is None or any(one.shape[:1] != (rows,) for one in results):
            yield results, Expected(self.task.reference, self.inputs, torch.float32)
            return
        step = max(1, _SLICE // math.prod(self.shape[1:]))
        for part in (slice(start, start + step) for start in range(0, rows, step)):
            pairs = zip(self.signature.arguments, self.inputs, strict=True)
            arguments = [value[part] if one.follows_rows else value for one, value in pairs]
            yield [one[part] for one in results], Expected(self.task.reference, arguments, torch.float32)


def compare_parts(
    parts: Iterable[tuple[Sequence[Tensor], Expected]], dtype: torch.dtype, judge: bool, terms: int = 1
) -> Comparison:
    norms: dict[int, tuple[float, float]] = {}
    usual, is_approximate = USUAL.for_a_sum_of(terms), False
    for results, expected in parts:
        if [one.shape for one in results] != [one.shape for one in expected.own]:
            return Comparison(not judge, None)
        if judge and any(bad.any() for bad in expected.differences(results, usual, dtype=dtype)):
            if any(bad.any() for bad in expected.differences(results, ROUGH, dtype=dtype)):
                return Comparison(False, None)
            is_approximate = True
        for place, (got, wanted) in enumerate(zip(results, expected.wanted, strict=True)):
            off, size = norms.get(place, (0.0, 0.0))
            difference = (
                (got.to(wanted.dtype) - wanted).nan_to_num_(0.0, 0.0, 0.0)
                if wanted.is_floating_point()
                else got != wanted
            )
            norms[place] = math.hypot(off, _norm(difference)), math.hypot(size, _norm(wanted.nan_to_num(0.0, 0.0, 0.0)))
    error = max(off / size if size else 0.0 for off, size in norms.values())
    return Comparison(True, error if math.isfinite(error) else None, is_approximate)


def _norm(tensor: Tensor) -> float:
    return float(tensor.float().norm())


class Training(Forward):
    """Forward, then backward, which reads the inputs again and writes their gradients: five passes for one input."""

    name = "training"
    shapes = [*(shape_of(1 << power) for power in (16, 20, 24)), tasks.TRAINING_SHAPE]

    @staticmethod
    def tensors_at_peak(signature: Signature) -> int:
        return 2 * Forward.tensors_at_peak(signature)

    @staticmethod
    def suits(task: tasks.Task) -> bool:
        return task.has_gradient

    def _count_bytes(self) -> int:
        self.inputs = list(map(_as_leaf, self.inputs))
        with torch.enable_grad():
            results = self._results()
        self._incoming = {place: self._gradient_for(one) for place, one in enumerate(results) if one.requires_grad}
        if not self._incoming:
            raise ValueError(f"{self.task.name} has no gradient, so its training cannot be timed")
        trained = self.signature.bytes_read(
            [value if getattr(value, "requires_grad", False) else None for value in self.inputs]
        )
        written = sum(one.nbytes for one in results) + sum(map(span, self._incoming.values()))
        return 2 * self.signature.bytes_read(self.inputs) + trained + written

    def _gradient_for(self, result: Tensor) -> Tensor:
        return self.random(result.shape, result.dtype)

    def bind(self, contender: Contender) -> Call:
        return functools.partial(self._gradients, contender, self.inputs, list(self._incoming.values()))

    def _gradients(self, function: Contender, inputs: Sequence[Any], incoming: Sequence[Tensor]) -> tuple[Tensor, ...]:
        leaves = [value for value in inputs if getattr(value, "requires_grad", False)]
        with torch.enable_grad():
            results = as_tuple(function(*inputs))
            return torch.autograd.grad(
                [results[place] for place in self._incoming], leaves, incoming, materialize_grads=True
            )

    def _parts(self, results: Sequence[Tensor]) -> Iterator[tuple[Sequence[Tensor], Expected]]:
        count = len(self.inputs)

        def reference(*arguments: Any) -> tuple[Tensor, ...]:
            return self._gradients(self.task.reference, list(map(_as_leaf, arguments[:count])), arguments[count:])

        yield results, Expected(reference, [*self.inputs, *self._incoming.values()], torch.float32)


def _as_leaf(value: Any) -> Any:
    return value.requires_grad_() if isinstance(value, Tensor) and value.is_floating_point() else value


class Model(Forward):
    """The task's whole model, without gradients. A contender is a class with the model's constructor."""

    name = "model"
    shapes = [(batch, tasks.MODEL_WIDTH) for batch in (1, 4, 5, 8, 16, 32, 64, 128, 256, 512, tasks.MODEL_BATCH)]
    axis = "batch size (rows)"

    @staticmethod
    def along_axis(shape: Shape) -> int:
        return shape[0]

    @staticmethod
    def suits(task: tasks.Task) -> bool:
        return task.model is not None

    def _make_inputs(self) -> list[Any]:
        assert self.task.model
        self._reference = self._build(self.task.model)
        return [self.random(self.shape)]

    def _count_bytes(self) -> int:
        return 2 * self.x.nbytes + self.shape[-1] ** 2 * self.dtype.itemsize

    def _build(self, model_class: Contender) -> torch.nn.Module:
        width = self.shape[-1]
        with torch.random.fork_rng([torch.cuda.current_device()]), torch.device(self.device):
            torch.cuda.manual_seed(0)
            return model_class(width, width, (width,)).to(self.dtype)

    def bind(self, contender: Contender) -> Call:
        model = self._build(contender)
        model.load_state_dict(self._reference.state_dict())
        return self._call(model)

    def _call(self, model: Any) -> Call:
        return super().bind(model)

    def eager(self) -> Call:
        return self._call(self._reference)

    def compiled(self) -> Call:
        return self._call(torch.compile(self._reference, fullgraph=True, dynamic=False))

    def copy(self) -> None:
        return None  # arithmetic is the limit here, not memory

    def compare(self, output: Any, *, judge: bool) -> Comparison:
        state = self._reference.state_dict()

        def reference(x: Tensor, *weights: Tensor) -> Tensor:
            return torch.func.functional_call(self._reference, dict(zip(state, weights, strict=True)), (x,))

        if not isinstance(output, Tensor):
            return Comparison(False, None)
        expected = Expected(reference, [self.x, *state.values()], torch.float64)
        # A model may trade digits for speed, down to bfloat16's; the error shows how many.
        return compare_parts([([output], expected)], torch.bfloat16, judge, ANY_SUM)


class Given(Forward):
    """Forward on the caller's own inputs."""

    def __init__(self, task: tasks.Task, inputs: list[Any]) -> None:
        assert task.signature
        self.task, self.inputs, self.device = task, inputs, "cuda"
        self.signature = Signature(task.signature.arguments, Structure.OPAQUE, is_resizable=False)
        self.shape, self.dtype, self.bytes_moved = tuple(self.x.shape), self.x.dtype, self._count_bytes()

    def copy(self) -> None:
        return None  # nothing says that memory is the limit
