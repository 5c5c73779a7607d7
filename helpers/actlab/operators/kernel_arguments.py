"""Holds a launch's arguments to the kernel's parameters, and lays them out as the kernel reads them."""

import itertools
import math
import numbers
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..compiler import nvrtc, toolchain
from ..compiler.kernels import ARGUMENT_BYTES
from ..compiler.parameters import Parameter
from .shapes import is_dense


def device_without_tensors() -> torch.device:
    can_run_there = toolchain.has_gpu() and nvrtc.can_build_for(toolchain.capability())
    return torch.device("cuda", torch.cuda.current_device()) if can_run_there else torch.device("cpu")


def bind(kernel: str, parameters: Sequence[Parameter], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
    if len(args) == len(parameters) and not kwargs:
        return args
    rest = [one.name for one in parameters[len(args) :]]
    missing, unknown = [name for name in rest if name not in kwargs], [name for name in kwargs if name not in rest]
    if not (missing or unknown or len(args) > len(parameters)):
        return [*args, *(kwargs[name] for name in rest)]
    what = f"has no other parameter {unknown[0]}" if unknown else f"lacks {', '.join(missing)}" if missing else ""
    head = f"{kernel}({', '.join(f'{one.type} {one.name}' for one in parameters)})"
    raise TypeError(f"{head} {what or f'takes {len(parameters)} arguments, and got {len(args)}'}")


def pack(kernel: str, parameters: Sequence[Parameter], values: Sequence[Any], device: torch.device) -> bytes:
    slots = []
    for one, value in zip(parameters, values, strict=True):
        try:
            slots.append(_address(one, value, device) if one.is_pointer else _number(one, value))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{kernel}: {one.name} ({one.type}) {error}") from None
    _require_one_layout(kernel, parameters, values)
    return b"".join(slot.ljust(ARGUMENT_BYTES, b"\0") for slot in slots)


def _require_one_layout(kernel: str, parameters: Sequence[Parameter], values: Sequence[Any]) -> None:
    tensors = [(one.name, value) for one, value in zip(parameters, values, strict=True) if isinstance(value, Tensor)]
    if all(tensor.is_contiguous() for _, tensor in tensors):
        return
    for (name, tensor), (other_name, other) in itertools.combinations(tensors, 2):
        steps = zip(tensor.shape, tensor.stride(), other.stride(), strict=False)
        if tensor.shape == other.shape and tensor.numel() and any(length > 1 and a != b for length, a, b in steps):
            raise ValueError(
                f"{kernel}: {name} and {other_name} have one shape, {tuple(tensor.shape)}, but lie in memory in "
                f"different orders (strides {tensor.stride()} and {other.stride()}). A kernel sees only memory, so "
                f"{name}[i] and {other_name}[i] would be different elements: make both contiguous"
            )


def _name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _address(parameter: Parameter, value: Any, device: torch.device) -> bytes:
    if value is None:
        return b""
    if not isinstance(value, Tensor):
        raise TypeError(f"takes a tensor, got {type(value).__name__}")
    if parameter.dtype not in (None, value.dtype):
        raise TypeError(f"takes a tensor of {_name(parameter.dtype)}, got one of {_name(value.dtype)}")
    if not (value.is_cuda or value.is_cpu) or value.layout != torch.strided:
        raise ValueError(f"takes a strided tensor on cuda or cpu, got a {_name(value.layout)} one on {value.device}")
    if value.device != device:
        raise ValueError(f"is on {value.device}, and the first tensor on {device}: all must be on one device")
    if not is_dense(value) or value.is_neg():
        raise ValueError(
            f"is a view with gaps or repeats (shape {tuple(value.shape)}, strides {value.stride()}), and a kernel sees "
            f"only memory: pass {parameter.name}.contiguous()"
        )
    return struct.pack("Q", value.data_ptr())


def _number(parameter: Parameter, value: Any) -> bytes:
    dtype = parameter.dtype
    if dtype is None:
        raise TypeError("cannot be given from Python, which has only tensors and numbers to give")
    if type(value) not in (int, float, bool) and not isinstance(value, numbers.Real | np.bool_):
        hint = ": pass its .item(), or make the parameter a pointer" * isinstance(value, Tensor)
        raise TypeError(f"takes a number, got {type(value).__name__}{hint}")
    if dtype.is_floating_point:
        if abs(value) > torch.finfo(dtype).max and abs(value) != math.inf:
            raise ValueError(f"cannot hold {value}")
        if dtype is torch.bfloat16:
            return struct.pack("h", torch.tensor(float(value), dtype=dtype, device="cpu").view(torch.int16).item())
        return struct.pack({2: "e", 4: "f", 8: "d"}[dtype.itemsize], value)
    if type(value) is not int and not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"takes a whole number, got {value!r}")
    low, high = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not low <= int(value) <= high:
        hint = ": make it int64_t" * (dtype is not torch.bool and -(1 << 63) <= int(value) < 1 << 63)
        raise ValueError(f"holds {low} to {high}, and not {value}{hint}")
    return int(value).to_bytes(ARGUMENT_BYTES, "little", signed=low < 0)
