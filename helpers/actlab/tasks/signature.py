"""What a problem takes, how its results depend on that, and which shapes it accepts."""

import dataclasses
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Shape = tuple[int, ...]


class Kind(enum.Enum):
    """How an argument's shape follows that of the main tensor, whose last dimension is the width."""

    FULL = "the same shape"
    ROW = "one value a column"
    PER_ROW = "one value a row"
    FIXED = "a tensor whose shape never changes"
    NUMBER = "no tensor, and passed as it is"


class Structure(enum.Enum):
    ELEMENTWISE = "each element of a result needs only the same element of the inputs"
    ROW_WISE = "each row of a result needs only the same row"
    OPAQUE = "anything else"


@dataclass(frozen=True, eq=False)
class Argument:
    name: str
    kind: Kind = Kind.FULL
    dtype: torch.dtype = torch.float32
    example: Any = None
    extra_dims: int = 0  # of length 1: before a row, or after one value a row

    @property
    def is_labels(self) -> bool:
        """Integers and masks mean something, so they only ever hold the example's values."""
        return not self.dtype.is_floating_point

    @property
    def is_generated(self) -> bool:
        return self.kind in (Kind.FULL, Kind.ROW, Kind.PER_ROW) and not self.is_labels

    @property
    def follows_rows(self) -> bool:
        return self.kind in (Kind.FULL, Kind.PER_ROW)

    def shape(self, main: Shape) -> Shape:
        ones = (1,) * self.extra_dims
        shapes = {Kind.FULL: main, Kind.ROW: (*ones, *main[-1:]), Kind.PER_ROW: (*main[:-1], *ones)}
        return shapes[self.kind] if self.kind in shapes else tuple(self.example.shape)


@dataclass(frozen=True, eq=False)
class Signature:
    arguments: tuple[Argument, ...] = (Argument("x"),)
    structure: Structure = Structure.ELEMENTWISE
    results: int = 1  # tensors
    is_resizable: bool = True  # else only the example's shapes are known to make sense
    ranks: tuple[int, ...] | None = None  # of the main tensor, the usual one first; None for any
    width: int | None = None  # if only one is accepted
    width_step: int = 1
    least_width: int = 0
    example_name: str = "example"  # what a line of Python calls the example

    @classmethod
    def with_rows(cls, names: Sequence[str]) -> "Signature":
        return cls((Argument("x"), *(Argument(name, Kind.ROW) for name in names)))

    @property
    def main(self) -> Argument:
        full = [one for one in self.arguments if one.kind is Kind.FULL]
        return next((one for one in full if not one.is_labels), full[0])

    @property
    def generated(self) -> list[Argument]:
        """The full tensors whose values may be chosen, the main one first."""
        return [one for one in self.arguments if one.kind is Kind.FULL and not one.is_labels]

    @property
    def has_example(self) -> bool:
        return self.main.example is not None

    @property
    def has_labels(self) -> bool:
        return any(one.is_labels for one in self.arguments)

    @property
    def is_elementwise(self) -> bool:
        return self.structure is Structure.ELEMENTWISE

    def fit(self, shape: Shape) -> Shape:
        """The nearest shape of the main tensor that the reference accepts."""
        if self.width is not None:
            count = shape[0] if len(shape) == 1 else 1
            shape = (*(shape[:-1] or (count if count <= 33 else -(-count // self.width),)), self.width)
        elif shape:
            shape = (*shape[:-1], -(-max(shape[-1], self.least_width) // self.width_step) * self.width_step)
        if self.ranks is None or len(shape) in self.ranks:
            return shape
        if self.ranks[0] == 1:
            return (self.width or math.prod(shape),)
        return (*(1,) * (self.ranks[0] - 2), math.prod(shape[:-1]), *(shape[-1:] or (1,)))

    def in_dtype(self, dtype: torch.dtype) -> "Signature":
        """With another dtype for the main tensor, and for those that share its dtype."""
        arguments = tuple(
            dataclasses.replace(one, dtype=dtype) if one.dtype == self.main.dtype and not one.is_labels else one
            for one in self.arguments
        )
        return dataclasses.replace(self, arguments=arguments)

    def terms(self, main: Tensor, results: Sequence[Tensor]) -> int:
        """How many of them one element of a result may be the sum of."""
        if self.structure is Structure.OPAQUE and self.is_resizable:
            return main.numel()
        reduced = main.numel() // max(1, min((one.numel() for one in results), default=1))
        return reduced if self.is_elementwise else max(reduced, *main.shape[-1 if self.is_resizable else 0 :], 1)

    def bytes_read(self, values: Sequence[Any]) -> int:
        """A row is left out: it is read from the cache."""
        pairs = zip(self.arguments, values, strict=False)
        return sum(value.nbytes for one, value in pairs if isinstance(value, Tensor) and one.kind is not Kind.ROW)
