"""Makes a solution file, and nothing else, believe that it runs on a GPU, so that it takes its CUDA path.

This changes torch for good, and so is only for a process of the file's own.
"""

import contextlib
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

_CUDA = torch.device("cuda", 0)
FACTORIES = ["empty", "zeros", "ones", "full", "rand", "randn", "randint"]
FACTORIES += [f"{name}_like" for name in FACTORIES]
FACTORIES += ["empty_strided", "tensor", "as_tensor", "arange", "linspace", "eye", "scalar_tensor", "randperm"]
_METHODS = ["to", "new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full", "new_tensor"]


class _Stream:
    cuda_stream = 0

    def synchronize(self, *_: Any) -> None:
        pass

    wait_stream = wait_event = synchronize


_PROPERTIES = types.SimpleNamespace(
    name="actlab emulator", major=8, minor=0, multi_processor_count=8, total_memory=1 << 34, warp_size=32,
    max_threads_per_multi_processor=2048,
)  # fmt: skip
_ANSWERS: dict[str, Any] = {
    "is_available": True,
    "is_bf16_supported": True,
    "device_count": 1,
    "current_device": 0,
    "get_device_name": _PROPERTIES.name,
    "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
    "get_device_properties": _PROPERTIES,
    **dict.fromkeys(["synchronize", "set_device", "empty_cache", "init"]),
    **dict.fromkeys(["current_stream", "default_stream"], _Stream()),
    **dict.fromkeys(["device", "device_of", "stream"], contextlib.nullcontext()),
}


def for_callers_in(folder: str, theirs: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is `theirs` to code in `folder`, and `real` to torch and to actlab."""

    def either(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals
        module, file = str(caller.get("__name__")), str(caller.get("__file__"))
        is_installed = module.partition(".")[0] in ("torch", "actlab") or "-packages" in file.removeprefix(folder)
        is_theirs = file.startswith(folder) and not is_installed
        return (theirs if is_theirs else real)(*args, **kwargs)

    return either


def pretend_cuda(folder: str) -> None:
    def answering(value: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: value

    for name, value in {"is_cuda": True, "is_cpu": False, "device": _CUDA}.items():
        setattr(
            torch.Tensor, name, property(for_callers_in(folder, answering(value), getattr(torch.Tensor, name).__get__))
        )
    for name, value in _ANSWERS.items():
        setattr(torch.cuda, name, for_callers_in(folder, answering(value), getattr(torch.cuda, name)))
    for owner, names in ((torch, FACTORIES), (torch.Tensor, _METHODS)):
        for name in names:
            setattr(owner, name, _on_cpu(getattr(owner, name)))
    torch.Tensor.cuda = lambda self, *args, **kwargs: self  # type: ignore[method-assign]
    torch.Tensor.get_device = for_callers_in(folder, answering(0), torch.Tensor.get_device)  # type: ignore[method-assign]


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    def moved(value: Any) -> Any:
        return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(moved, args), **{name: moved(value) for name, value in kwargs.items()})

    return call
