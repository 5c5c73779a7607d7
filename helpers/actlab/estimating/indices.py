"""Computes the small integer tensors that a function makes from nothing, such as positions and masks."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from ..emulator.placeholders import Placeholder, placeholder_behind, viewing

_MOST_ELEMENTS = 1 << 20


class KnownIndices:
    """Models branch on these, and an estimate must take the branch that a real call would."""

    def __init__(self) -> None:
        self._real: dict[Placeholder | None, Tensor] = {}

    def can_compute(self, operator: torch._ops.OpOverload, arguments: Any, shapes: Any = None) -> bool:
        """`shapes` is its result on meta tensors, unless that is a number."""
        is_small = shapes is None or (
            isinstance(shapes, Tensor) and not shapes.is_floating_point() and shapes.numel() <= _MOST_ELEMENTS
        )
        is_pure = not operator._schema.is_mutable and torch.Tag.nondeterministic_seeded not in operator.tags
        tensors = (one for one in tree_leaves(arguments) if isinstance(one, Tensor))
        return is_small and is_pure and all(placeholder_behind(one) in self._real for one in tensors)

    def compute(self, operator: torch._ops.OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        def real(one: Tensor) -> Tensor:
            return viewing(self._real[placeholder_behind(one)].untyped_storage(), one)

        with _disable_current_modes():
            on_cpu = {"device": "cpu"} if any(one.name == "device" for one in operator._schema.arguments) else {}
            return operator(*tree_map_only(Tensor, real, args), **tree_map_only(Tensor, real, kwargs) | on_cpu)

    def keep(self, placeholder: Tensor, real: Tensor) -> None:
        self._real[placeholder_behind(placeholder)] = real

    def forget(self, start: int) -> None:
        """The tensor that holds this address may have been written to."""
        self._real = {one: real for one, real in self._real.items() if one and not 0 <= start - one.start < one.size}
