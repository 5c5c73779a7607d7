"""What a candidate was given, and so what never varied. A bug can hide behind each of those."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ..tasks.signature import Shape

_MOST_NAMED = 6


@dataclass
class Variation:
    shapes: dict[str, set[Shape]] = field(default_factory=lambda: defaultdict(set))
    numbers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    dtypes: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    has_views: bool = False

    def note(self, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            if isinstance(value, Tensor):
                self.shapes[name].add(tuple(value.shape))
                self.dtypes[name].add(str(value.dtype).removeprefix("torch."))
                self.has_views |= not value.is_contiguous()
            else:
                self.numbers[name].add(f"{value!r:.40}")

    def constants(self) -> list[str]:
        shapes = [text for name, seen in self.shapes.items() for text in _constant_lengths(name, seen)]
        shapes[_MOST_NAMED:] = [f"{len(shapes) - _MOST_NAMED} more shapes"] * (len(shapes) > _MOST_NAMED)
        numbers = [f"{name} ({min(seen)})" for name, seen in self.numbers.items() if len(seen) == 1]
        dtypes = sorted({dtype for seen in self.dtypes.values() for dtype in seen})
        is_one_dtype = dtypes and all(len(seen) == 1 for seen in self.dtypes.values())
        others = [f"the dtype ({', '.join(dtypes)})"] if is_one_dtype else []
        return [*shapes, *numbers, *others, *(["the layout (contiguous)"] if dtypes and not self.has_views else [])]


def _constant_lengths(name: str, seen: set[Shape]) -> Iterator[str]:
    ranks = set(map(len, seen))
    if len(seen) == 1:
        yield from [f"{name}.shape ({' x '.join(map(str, min(seen)))})"] * (ranks != {0})
        return
    for dimension in range(-min(ranks), 0):
        if len(lengths := {shape[dimension] for shape in seen}) == 1:
            yield f"{name}.shape[{dimension + min(ranks) * (len(ranks) == 1)}] ({min(lengths)})"
