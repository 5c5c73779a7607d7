"""Finds a reference's signature: its arguments from an example, and its structure by calling it."""

import dataclasses
import functools
import inspect
import itertools
import keyword
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..tasks import Task
from ..tasks.signature import Argument, Kind, Shape, Signature, Structure
from . import inputs
from .agreement import CLOSE, Expected, ReferenceRefused, differs, scale_of

_WIDTH_STEPS = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256)
_MOST_READINGS = 16


def signature_of(
    task: Task, device: torch.device, example: Any = None, row_arguments: Sequence[str] = (), width: int | None = None
) -> Signature:
    """`width` is the one to try first, where there is no example."""
    if example is not None and row_arguments:
        raise ValueError("give example or row_arguments, not both: an example shows which arguments are rows")
    if example is not None:
        return from_example(task.reference, _validated(example), device)
    if task.signature and not row_arguments:
        return task.signature
    names = _required_names(task.reference)
    plain = Signature(tuple(map(Argument, names))) if len(names) > 1 else Signature()
    signature = Signature.with_rows(row_arguments) if row_arguments else plain
    probe = _Probe(task.reference, device)
    for rank, columns in itertools.product((2, 1, 3, 4), [width] if width else (24, 256)):
        if found := probe.completed(signature, rank, columns):
            return dataclasses.replace(found, ranks=None if rank == 2 else (rank,))
    return dataclasses.replace(signature, structure=Structure.OPAQUE)  # the first probe reports the reference's error


def from_example(reference: Callable[..., Any], example: Sequence[Any], device: torch.device) -> Signature:
    """Only the shapes of generated tensors are read, so those may be on the meta device."""
    given = as_given(reference, example)
    shape, probe = tuple(given.main.example.shape), _Probe(reference, device)
    if not shape or given.main.is_labels or not all(value.numel() for value in example if isinstance(value, Tensor)):
        return given
    for arguments in itertools.islice(itertools.product(*_readings(reference, example)), _MOST_READINGS):
        if any(one.kind is Kind.FIXED and one.example.is_meta for one in arguments):
            continue
        signature = Signature(arguments, least_width=_least_width(arguments, shape[-1]))
        narrower = [max(256, signature.least_width)] if shape[-1] > 4096 else []
        for width in [*narrower, shape[-1]]:
            found = probe.completed(signature, len(shape), width)
            if found and _makes_sense_at_other_sizes(found, len(shape)):
                return found
    return given


def as_given(reference: Callable[..., Any], example: Sequence[Any]) -> Signature:
    arguments = tuple(options[0] for options in _readings(reference, example))
    return Signature(arguments, Structure.OPAQUE, is_resizable=False)


def named_as_in(candidate: Callable[..., Any], signature: Signature) -> Signature:
    """With the names that the candidate's author gave its arguments, if it has any."""
    function = candidate.func if isinstance(candidate, functools.partial) else candidate
    names = [one.name for one in _parameters(candidate)][: len(signature.arguments)]
    if len(names) < len(signature.arguments) or (getattr(function, "__module__", None) or "").startswith("torch"):
        return signature
    renamed = (
        dataclasses.replace(one, name=name) for one, name in zip(signature.arguments, _usable(names), strict=True)
    )
    return dataclasses.replace(signature, arguments=tuple(renamed))


def _validated(example: Any) -> list[Any]:
    values = [example] if isinstance(example, Tensor) else example
    if not isinstance(values, tuple | list) or not any(isinstance(value, Tensor) for value in values):
        raise TypeError(
            f"expected example to be the arguments, with a tensor among them, as in (x, weight); got {example!r:.60}"
        )
    for place, value in enumerate(values):
        if isinstance(value, Tensor) and (value.is_meta or value.is_complex() or value.layout != torch.strided):
            what = "on the meta device" if value.is_meta else "complex" if value.is_complex() else "sparse"
            raise ValueError(f"example[{place}] is {what}: give a strided tensor of real numbers or integers")
    return [value.detach() if isinstance(value, Tensor) else value for value in values]


def _parameters(reference: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(
            reference.forward if isinstance(reference, torch.nn.Module) else reference
        ).parameters
    except (TypeError, ValueError):  # PyTorch's built-in functions do not say
        return []
    return [one for one in parameters.values() if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]


def _required_names(reference: Callable[..., Any]) -> list[str]:
    return _usable([one.name for one in _parameters(reference) if one.default is one.empty])


def _names(reference: Callable[..., Any], example: Sequence[Any]) -> list[str]:
    own = [one.name for one in _parameters(reference)][: len(example)]
    return ["x"] if len(example) == 1 else _usable(own + [""] * (len(example) - len(own)))


def _usable(names: list[str]) -> list[str]:
    """Those names, with a `_` after one that a line of Python cannot use."""
    taken = {"torch", "float", "example", "get_inputs"}
    names = [name + "_" * (name in taken or keyword.iskeyword(name)) for name in names]
    if "" in names or len(set(names)) < len(names):
        return ["x", *(f"x{number}" for number in range(2, len(names) + 1))]
    return names


def _readings(reference: Callable[..., Any], example: Sequence[Any]) -> list[list[Argument]]:
    """The main tensor is the first of floating point with the most dimensions."""
    tensors = [place for place, value in enumerate(example) if isinstance(value, Tensor)]
    main = max(tensors, key=lambda place: (example[place].is_floating_point(), example[place].dim()))
    pairs = zip(_names(reference, example), example, strict=True)
    readings = [list(_kinds(name, value, tuple(example[main].shape))) for name, value in pairs]
    return [options[:1] if place == main else options for place, options in enumerate(readings)]


def _kinds(name: str, value: Any, main: Shape) -> Iterator[Argument]:
    """What an argument may be, the likeliest first. Beside a square tensor, a row and a column look alike."""
    if not isinstance(value, Tensor):
        yield Argument(name, Kind.NUMBER, example=value)
        return
    rank = len(main)
    options = (
        [(Kind.ROW, value.dim() - 1), (Kind.PER_ROW, value.dim() - rank + 1)] if rank > 1 and value.numel() > 1 else []
    )
    options = options if value.is_floating_point() else options[::-1]
    for kind, extra_dims in [(Kind.FULL, 0), *options, (Kind.FIXED, 0)]:
        argument = Argument(name, kind, value.dtype, value, extra_dims)
        # Integers along a row may be a permutation, which cannot be cut short.
        if extra_dims >= 0 and argument.shape(main) == value.shape and not (kind is Kind.ROW and argument.is_labels):
            yield argument


def _least_width(arguments: Sequence[Argument], width: int) -> int:
    """Labels may be columns, and a kernel may rely on that where the reference does not."""
    labels = [one.example for one in arguments if one.is_labels and one.dtype != torch.bool and not one.example.is_meta]
    return min(width, max((int(one.max()) + 1 for one in labels), default=0))


def _makes_sense_at_other_sizes(signature: Signature, rank: int) -> bool:
    """Of a convolution, say, nothing tells which dimensions a kernel may take for granted."""
    fixed = [one for one in signature.arguments if one.kind is Kind.FIXED and one.example.numel() > 1]
    return signature.structure is not Structure.OPAQUE or (rank <= 2 and not fixed)


class _Probe:
    def __init__(self, reference: Callable[..., Any], device: torch.device) -> None:
        self._reference = reference
        # A GPU refuses a value out of range by an assertion that ends its context, so the CPU is used if it will do.
        self._gpu = device if device.type == "cuda" else None

    def completed(self, signature: Signature, rank: int, width: int) -> Signature | None:
        """The signature with what the reference shows of itself, or None if it refuses such arguments."""
        shape = (*(2,) * (rank - 2), *(5 + (width == 5),) * (rank > 1), width)
        self._device = torch.device("cpu")
        if self._gpu and not signature.has_labels and not self._call(self._values(signature, shape, inputs.HARMLESS)):
            self._device = self._gpu
        if not (results := self._call(self._values(signature, shape))):
            return None
        step = next((step for step in _WIDTH_STEPS if self._takes_steps(signature, shape, step)), None)
        signature = dataclasses.replace(
            signature, results=len(results), width=None if step else width, width_step=step or 1
        )
        matrix = (*(shape[:-1] or (5,)), width if step is None else signature.fit((24,))[-1])
        ranks = [
            other for other in dict.fromkeys((rank, 2, 1, 3, 4)) if self._keeps_rows_apart(signature, matrix, other)
        ]
        if rank in ranks and step == 1 and self._keeps_columns_apart(signature, matrix):
            takes_any_rank = len(ranks) >= 4 and not any(one.kind is Kind.PER_ROW for one in signature.arguments)
            return dataclasses.replace(signature, ranks=None if takes_any_rank else tuple(ranks))
        # Beside a single row, a second tensor may as well be a row of weights.
        is_ambiguous = rank == 1 and sum(one.kind is Kind.FULL for one in signature.arguments) > 1
        if rank in ranks and not is_ambiguous:
            return dataclasses.replace(signature, structure=Structure.ROW_WISE, ranks=tuple(ranks))
        return dataclasses.replace(signature, structure=Structure.OPAQUE, ranks=(rank,))

    def _takes_steps(self, signature: Signature, shape: Shape, step: int) -> bool:
        # Wide, because a narrow tensor may pass by chance, through broadcasting.
        odd = max(65, signature.least_width // step + 1) | 1
        return all(self._call(self._values(signature, (*shape[:-1], count * step))) for count in (odd, odd + 2))

    def _keeps_rows_apart(self, signature: Signature, shape: Shape, rank: int) -> bool:
        """Whether a few of the rows, shuffled and given that rank, get the answers that they had."""
        leading, new_leading = shape[:-1], (*(2,) * (rank - 2), *(3,) * (rank > 1))
        rows = (3 + 2 * torch.arange(math.prod(new_leading))) % math.prod(leading)

        def pick(tensor: Tensor) -> Tensor:
            rest = tensor.shape[len(leading) :]
            return tensor.reshape(math.prod(leading), *rest)[rows.to(tensor.device)].view((*new_leading, *rest))

        return self._commutes(
            signature, shape, pick, lambda one: one.follows_rows, lambda own: own[: len(leading)] == leading
        )

    def _keeps_columns_apart(self, signature: Signature, shape: Shape) -> bool:
        columns = (5 + 7 * torch.arange(max(10, signature.least_width))) % shape[-1]

        def pick(tensor: Tensor) -> Tensor:
            return tensor[..., columns.to(tensor.device)]

        return self._commutes(
            signature, shape, pick, lambda one: one.kind in (Kind.FULL, Kind.ROW), lambda own: own == shape
        )

    def _commutes(
        self,
        signature: Signature,
        shape: Shape,
        pick: Callable[[Tensor], Tensor],
        applies_to: Callable[[Argument], bool],
        fits_result: Callable[[Shape], bool],
    ) -> bool:
        """Whether picking from the arguments and then calling is the same as calling and then picking."""
        values = self._values(signature, shape)
        whole = self._call(values)
        if not whole or not all(fits_result(one.shape) for one in whole):
            return False
        part = self._call(
            [pick(value) if applies_to(one) else value for one, value in zip(signature.arguments, values, strict=True)]
        )
        wanted = list(map(pick, whole))
        if not part or [one.shape for one in part] != [one.shape for one in wanted]:
            return False
        pairs = zip(part, wanted, strict=True)
        return not any(differs(got, one, CLOSE, scale_of(one), one.dtype).any() for got, one in pairs)

    def _values(self, signature: Signature, shape: Shape, pattern: inputs.Pattern = inputs.uneven) -> list[Any]:
        values = inputs.build(signature, shape, pattern).values(signature).values()
        return [value.to(self._device) if isinstance(value, Tensor) else value for value in values]

    def _call(self, values: list[Any]) -> tuple[Tensor, ...] | None:
        try:
            return Expected(self._reference, values).own
        except ReferenceRefused:
            return None
