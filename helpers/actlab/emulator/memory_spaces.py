"""Whose memory a tensor would be in if there were a GPU. On the emulator, all of them are the CPU's.

Code that means the CPU is made to ask for `HOST_DEVICE`, and code that means the GPU for a plain "cpu".
"""

import enum
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

HOST_DEVICE = torch.device("cpu", 0)


class MemorySpace(enum.IntEnum):
    EITHER = 0  # not known, so kernels and host code may both touch it
    GPU = 1
    HOST = 2
    HOST_ARGUMENT = 3  # of the call under way; kernels may read it


def space_of(tensor: Tensor) -> MemorySpace:
    return (
        getattr(tensor.untyped_storage(), "_space", MemorySpace.EITHER)
        if tensor.layout == torch.strided
        else MemorySpace.EITHER
    )


def mark(tensor: Tensor, space: MemorySpace) -> Tensor:
    if tensor.is_cpu and tensor.layout == torch.strided:
        vars(tensor.untyped_storage())["_space"] = space
    return tensor


def space_of_result(device: Any, sources: Sequence[Tensor], *, plain_cpu: MemorySpace) -> MemorySpace:
    """For an operation on `sources` that was asked for `device`. `plain_cpu` is what a plain "cpu" stands for."""
    if device is not None:
        return MemorySpace.HOST if device == HOST_DEVICE else plain_cpu
    spaces = set(map(space_of, sources))
    return (
        MemorySpace.GPU
        if MemorySpace.GPU in spaces
        else MemorySpace.EITHER
        if MemorySpace.EITHER in spaces
        else MemorySpace.HOST
    )


def placed(result: Tensor, space: MemorySpace, sources: Sequence[Tensor], *, is_a_move: bool) -> Tensor:
    """Marks a new tensor. One that shares a source's memory stays as it is, unless a real move would have copied it."""
    if not result.is_cpu or result.layout != torch.strided:
        return result
    if not any(one.layout == torch.strided and one.untyped_storage() is result.untyped_storage() for one in sources):
        return mark(result, space)
    return mark(result.clone(), space) if is_a_move and (space is MemorySpace.HOST) != is_on_host(result) else result


def is_on_host(tensor: Tensor) -> bool:
    return space_of(tensor) is MemorySpace.HOST
