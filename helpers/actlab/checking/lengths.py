"""The lengths of a problem's tensors that its reference lets change together, such as a product's M, K and N."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ..tasks.signature import Argument, Kind, Shape, Signature, Structure
from . import inputs
from .agreement import ReferenceRefused
from .inputs import Case
from .runner import Runner

Group = tuple[tuple[str, int], ...]  # arguments' names and dimensions

_USUAL = 32  # while another length varies
_MOST_SUBSETS = 64  # of the dimensions that are equally long


@dataclass(frozen=True)
class Length:
    group: Group
    given: int

    @property
    def name(self) -> str:
        return " and ".join(f"{name}.shape[{dimension}]" for name, dimension in self.group)


class Lengths:
    """`free` is empty where the rows and the width, which the other probes vary, are all that there is."""

    def __init__(self, runner: Runner) -> None:
        self._runner, signature = runner, runner.signature
        self._tensors = [one for one in signature.arguments if one.kind is not Kind.NUMBER]
        self._shapes = {
            one.name: tuple(one.example.shape) if signature.has_example else one.shape(signature.fit((6, 10)))
            for one in self._tensors
        }
        self._has_any_values = False
        self.free: list[Length] = []
        if _has_more_than_rows_and_width(signature) and not runner.isolation:
            self._has_any_values = self._is_accepted({}, any_values=True)
            self.free = list(self._find())

    def case(self, changed: Mapping[Length, int]) -> Case:
        """The others are short, as far as the reference allows."""
        short = {one: min(one.given, max(_USUAL, self.least(one))) for one in self.free}
        is_short_enough = self._is_accepted({**short, **changed}, any_values=self._has_any_values)
        return self._case({**short, **changed} if is_short_enough else changed, self._has_any_values)

    def least(self, length: Length) -> int:
        """Integers may index it, and a kernel may rely on that where the reference does not."""
        is_of_floats = any(not one.is_labels and one.name == name for one in self._tensors for name, _ in length.group)
        tops = (int(one.example.max()) + 1 for one in self._integers)
        return max((top for top in tops if top <= length.given and is_of_floats), default=1)

    def elements(self, case: Case) -> int:
        return sum(one.numel() for one in case.values(self._runner.signature).values() if isinstance(one, Tensor))

    @property
    def _integers(self) -> list[Argument]:
        return [one for one in self._tensors if one.is_labels and one.dtype != torch.bool and one.example.numel()]

    def _find(self) -> Iterator[Length]:
        equally_long = defaultdict(list)
        for name, shape in self._shapes.items():
            for dimension, length in enumerate(shape):
                equally_long[length].append((name, dimension))
        for length in self._spelled_out():
            equally_long.pop(length, None)
        for given, places in equally_long.items():
            subsets = (one for count in range(len(places)) for one in itertools.combinations(places, count + 1))
            others = (given // 2, given // 4) if given > 4 * _USUAL else (7 * given, 11 * given)
            taken: set[tuple[str, int]] = set()
            for group in itertools.islice(subsets, _MOST_SUBSETS):
                length = Length(group, given)
                attempts = ({length: max(other, self.least(length) + step)} for step, other in enumerate(others[::-1]))
                if taken.isdisjoint(group) and all(self._is_accepted(one, self._has_any_values) for one in attempts):
                    taken.update(group)
                    yield length

    def _spelled_out(self) -> Iterator[int]:
        """By a number among the arguments, or by offsets into a tensor. A kernel may go by those."""
        yield 0
        for one in self._runner.signature.arguments:
            numbers = one.example if isinstance(one.example, tuple | list) else [one.example]
            yield from (number for number in numbers if type(number) is int and number > 1)
        lengths = {length for shape in self._shapes.values() for length in shape}
        for offsets in (one.example for one in self._integers if _is_sorted(one.example) and len(self._tensors) > 1):
            yield from (len(offsets), len(offsets) - 1, int(offsets[-1])) if int(offsets[-1]) in lengths else ()

    def _is_accepted(self, changed: Mapping[Length, int], any_values: bool) -> bool:
        case, runner = self._case(changed, any_values), self._runner
        try:
            runner.screen(case)
            results = runner.expected(runner.arguments(case)).own
        except ReferenceRefused:
            return False
        return all(bool(one.float().isfinite().all()) for one in results) or not any_values

    def _case(self, changed: Mapping[Length, int], any_values: bool) -> Case:
        signature = self._runner.signature
        lengths = {place: new for length, new in changed.items() for place in length.group}
        shapes = {
            name: tuple(lengths.get((name, dimension), length) for dimension, length in enumerate(shape))
            for name, shape in self._shapes.items()
        }
        expressions = dict(inputs.example(signature).expressions) if signature.has_example else {}
        for number, one in enumerate(self._tensors):
            if not one.is_labels and (any_values or not signature.has_example):
                expressions[one.name] = inputs.wave()(shapes[one.name], number) + inputs.TO + inputs.cast(one.dtype)
            elif shapes[one.name] != self._shapes[one.name]:
                expressions[one.name] = _like_the_example(signature, one, shapes[one.name]) + inputs.TO
        return Case(expressions, shapes[signature.main.name])


def _has_more_than_rows_and_width(signature: Signature) -> bool:
    tensors = [one for one in signature.arguments if one.kind is not Kind.NUMBER]
    if not signature.has_example:
        return signature.structure is Structure.OPAQUE and len(tensors) > 1
    has_a_matrix = any(one.kind is Kind.FIXED and one.example.numel() > 1 for one in tensors)
    return has_a_matrix or not signature.is_resizable or (signature.structure is Structure.OPAQUE and len(tensors) > 1)


def _is_sorted(values: Tensor) -> bool:
    return values.dim() == 1 and len(values) > 2 and bool((values[1:] >= values[:-1]).all() & (values[0] != values[-1]))


def _like_the_example(signature: Signature, one: Argument, shape: Shape) -> str:
    """Drawn from its values, since repeating them would hide a wrong stride. An order or a permutation stays one."""
    given, seeded = one.example, "generator=torch.Generator().manual_seed(0)"
    if one.is_labels and given.dim() == 1 and given.sort().values.tolist() == list(range(len(given))):
        return f"torch.randperm({shape[0]}, {seeded}){inputs.cast(one.dtype) * (one.dtype != torch.int64)}"
    source = f"{signature.example_name}[{signature.arguments.index(one)}].flatten()"
    drawn = f"{source}[torch.randint({given.numel()}, ({math.prod(shape)},), {seeded})]"
    return drawn + ".sort().values" * bool(_is_sorted(given)) + inputs.view(shape)
