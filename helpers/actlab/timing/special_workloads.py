"""The calls that real models make besides the plain one: on views, in place, with odd gradients, a whole step."""

import functools
from typing import Any

import torch
from torch import Tensor

from .. import tasks
from ..checking.agreement import Expected
from ..tasks.signature import Shape, Signature, Structure
from .timer import Call
from .workloads import ANY_SUM, Comparison, Contender, Forward, Model, Training, compare_parts

_ONE_SHAPE: list[Shape] = [tasks.TRAINING_SHAPE]


class _OfAView(Forward):
    """Each full tensor is a view of a larger one."""

    shapes = _ONE_SHAPE

    @staticmethod
    def tensors_at_peak(signature: Signature) -> int:
        return Forward.tensors_at_peak(signature) + len(signature.generated)

    def _make_inputs(self) -> list[Any]:
        pairs = zip(super()._make_inputs(), self.signature.arguments, strict=True)
        return [
            self._place_for(value).copy_(value) if one in self.signature.generated else value for value, one in pairs
        ]

    def _place_for(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class OffsetView(_OfAView):
    name = "offset view"

    def _place_for(self, x: Tensor) -> Tensor:
        return x.new_empty(x.numel() + 1)[1:].view(x.shape)


class HalfRows(_OfAView):
    name = "half rows"

    def _place_for(self, x: Tensor) -> Tensor:
        return x.new_empty(*x.shape[:-1], 2 * x.shape[-1]).chunk(2, -1)[1]


class SteppedView(_OfAView):
    name = "stepped view"

    def _place_for(self, x: Tensor) -> Tensor:
        return x.new_empty(*x.shape[:-1], 2 * x.shape[-1])[..., ::2]


class InPlace(Forward):
    """A contender takes `inplace=True`."""

    name, shapes = "in place", _ONE_SHAPE

    @staticmethod
    def suits(task: tasks.Task) -> bool:
        return task.with_inplace is not None

    def _make_inputs(self) -> list[Any]:
        inputs = super()._make_inputs()
        self._overwritten = inputs[0].clone()
        return inputs

    def restore(self) -> None:
        self._overwritten.copy_(self.x)

    def bind(self, contender: Contender) -> Call:
        return functools.partial(contender, self._overwritten, inplace=True)

    def eager(self) -> Call:
        assert self.task.with_inplace
        return self.bind(self.task.with_inplace)

    def compiled(self) -> Call:
        return self.bind(torch.compile(self.task.with_inplace, fullgraph=True, dynamic=False))

    def compare(self, output: Any, *, judge: bool) -> Comparison:
        return super().compare(self._overwritten, judge=judge)


class ExpandedGradient(Training):
    """As that of y.sum() is. Rows get that of y.sum(0), since softmax's sum is 1, and its gradient only rounding."""

    name, shapes = "expanded gradient", _ONE_SHAPE

    def _gradient_for(self, result: Tensor) -> Tensor:
        shape = result.shape[-1:] if self.signature.structure is Structure.ROW_WISE else ()
        return self.random(shape, result.dtype).expand(result.shape)


class TransposedGradient(Training):
    name, shapes = "transposed gradient", _ONE_SHAPE

    def _gradient_for(self, result: Tensor) -> Tensor:
        return self.random(result.shape[::-1], result.dtype).permute(*reversed(range(result.dim())))


class RowWidths(Forward):
    """Ever wider rows, and always enough of them to keep the card busy."""

    name, axis = "row widths", "width of a row (elements)"

    @classmethod
    def shapes_for(cls, task: tasks.Task) -> list[Shape]:
        return [(max(4096, (1 << 28) // width), width) for width in task.row_widths]

    @staticmethod
    def suits(task: tasks.Task) -> bool:
        return task.signature is not None and task.signature.structure is Structure.ROW_WISE

    @staticmethod
    def along_axis(shape: Shape) -> int:
        return shape[-1]


class ModelTraining(Model):
    """Forward, and then the gradients of the input and of every parameter."""

    name, shapes = "model training", Model.shapes[-1:]

    def _make_inputs(self) -> list[Any]:
        self._incoming = self.random(self.shape)
        return [one.requires_grad_() for one in super()._make_inputs()]

    def _call(self, model: Any) -> Call:
        return functools.partial(_gradients, model, [self.x, *model.parameters()], self._incoming)

    def compare(self, output: Any, *, judge: bool) -> Comparison:
        names = [name for name, _ in self._reference.named_parameters()]

        def reference(incoming: Tensor, *leaves: Tensor) -> tuple[Tensor, ...]:
            x, *weights = (one.detach().requires_grad_() for one in leaves)
            model = functools.partial(
                torch.func.functional_call, self._reference, dict(zip(names, weights, strict=True))
            )
            return _gradients(model, [x, *weights], incoming)

        expected = Expected(reference, [self._incoming, self.x, *self._reference.parameters()], torch.float64)
        return compare_parts([(output, expected)], torch.bfloat16, judge, ANY_SUM)


def _gradients(model: Any, leaves: list[Tensor], incoming: Tensor) -> tuple[Tensor, ...]:
    with torch.enable_grad():
        return torch.autograd.grad(model(leaves[0]), leaves, incoming)


OFF_THE_DENSE_PATH: list[type[Forward]] = [
    OffsetView,
    HalfRows,
    SteppedView,
    InPlace,
    ExpandedGradient,
    TransposedGradient,
]
_ALL: list[type[Forward]] = [Forward, Training, Model, *OFF_THE_DENSE_PATH, RowWidths, ModelTraining]
WORKLOADS = {kind.name: kind for kind in _ALL}
