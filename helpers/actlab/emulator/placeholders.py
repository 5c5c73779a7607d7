"""Tensors of any size that take no memory, for a launch of which only a sample runs."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from .redzones import untouched_like

MOST_BYTES = 1 << 40  # of one tensor

_VALUES = 1 << 20  # that are made up, or fetched from a GPU, before they repeat


@dataclass(frozen=True, eq=False)
class Placeholder:
    """The memory of one storage."""

    start: int
    size: int
    values: np.ndarray  # the bytes that it reads as, over and over
    has_random_indices: bool
    dtype: torch.dtype = torch.uint8


def own_values(placeholder: Placeholder) -> np.ndarray:
    return placeholder.values


def placeholder_behind(tensor: Tensor) -> Placeholder | None:
    return getattr(tensor.untyped_storage(), "_placeholder", None) if tensor.layout == torch.strided else None


class Placeholders:
    """A real tensor lends its values. A meta tensor gets normal random numbers, or random indices below `length`."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._made: dict[int, tuple[Any, Tensor]] = {}  # by the original's storage, which is kept alive
        self._trained: dict[int, tuple[Tensor, Tensor]] = {}  # one for each tensor that collects a gradient, by its id
        self.allocated: set[Placeholder] = set()  # by the function that is sampled, and not given to it

    @property
    def all(self) -> list[Placeholder]:
        return list(dict.fromkeys(one for _, memory in self._made.values() if (one := placeholder_behind(memory))))

    def replace(self, values: Any, *, is_given: bool = True) -> Any:
        with _disable_current_modes():
            return tree_map_only(Tensor, functools.partial(self._for, is_given=is_given), values)

    def _for(self, tensor: Tensor, *, is_given: bool) -> Tensor:
        if tensor.layout != torch.strided:
            raise ValueError(f"expected a strided tensor, got a {str(tensor.layout).removeprefix('torch.')} one")
        storage = tensor.untyped_storage()
        if placeholder_behind(tensor):
            self._made.setdefault(id(storage), (storage, tensor))
            return tensor
        if storage.nbytes() > MOST_BYTES:
            raise ValueError(
                f"a tensor of shape {tuple(tensor.shape)} is over {MOST_BYTES >> 30} GB, more than any card"
            )
        if id(storage) not in self._made:
            whole = torch.empty(max(1, storage.nbytes() // tensor.element_size()), dtype=tensor.dtype, device="meta")
            memory, is_random = untouched_like(whole), tensor.is_meta or storage.nbytes() == 0
            values = _random(tensor.dtype, self._length) if is_random else _bytes_of(tensor)
            are_indices = is_random and tensor.dtype in (torch.int32, torch.int64)
            placeholder = Placeholder(memory.data_ptr(), memory.nbytes, values, are_indices, tensor.dtype)
            self.allocated |= set() if is_given else {placeholder}
            vars(memory.untyped_storage())["_placeholder"] = placeholder
            self._made[id(storage)] = storage, memory
        own = viewing(self._made[id(storage)][1].untyped_storage(), tensor).requires_grad_(tensor.requires_grad)
        return self._trained.setdefault(id(tensor), (tensor, own))[1] if tensor.requires_grad else own


def viewing(storage: torch.UntypedStorage, like: Tensor) -> Tensor:
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


def _bytes_of(tensor: Tensor) -> np.ndarray:
    data = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    return (data[: _VALUES * 16] if tensor.is_cuda and tensor.is_floating_point() else data).cpu().numpy()


def _random(dtype: torch.dtype, length: int) -> np.ndarray:
    if dtype.is_floating_point or dtype.is_complex:
        return _drawn(dtype, None)
    return _drawn(dtype, 2 if dtype is torch.bool else min(max(length, 1), torch.iinfo(dtype).max))


@functools.lru_cache(maxsize=8)
def _drawn(dtype: torch.dtype, below: int | None) -> np.ndarray:
    random = np.random.default_rng(0)  # unlike PyTorch's, the same on every machine
    values = random.standard_normal(_VALUES) if below is None else random.integers(below, size=_VALUES)
    return torch.from_numpy(values).to(dtype).view(torch.uint8).numpy()
