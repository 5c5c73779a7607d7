"""Tensors that start out poisoned and have a redzone on both sides, so that mistakes leave a mark."""

import contextlib
import mmap
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .memory_spaces import MemorySpace, mark, placed, space_of_result

REDZONE_BYTES = 1 << 16
POISON = 0xFF  # in every byte: a NaN of any floating type, and not one that arithmetic makes

_aten = torch.ops.aten
ALLOCATORS = {_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty, _aten.new_empty_strided}


def span(tensor: Tensor) -> int:
    """Bytes from a tensor's first element to the end of its last."""
    if tensor.numel() == 0:
        return 0
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def dimensions_with_gaps(tensor: Tensor) -> tuple[tuple[int, int], ...]:
    """Lengths and strides in bytes, the outermost first. Nothing for a tensor that is dense, or overlaps itself."""
    if tensor.is_contiguous():
        return ()
    pairs = zip(tensor.stride(), tensor.shape, strict=True)
    steps, reach, count = sorted((stride, length) for stride, length in pairs if stride and length > 1), 1, 1
    for stride, length in steps:
        if stride < reach:
            return ()
        reach, count = reach + stride * (length - 1), count * length
    return tuple((length, stride * tensor.element_size()) for stride, length in steps[::-1]) if reach > count else ()


def stretch_of(tensor: Tensor) -> Tensor:
    """All memory from its first element to its last."""
    return tensor.detach().as_strided((span(tensor) // tensor.element_size(),), (1,))


def poisoned_like(tensor: Tensor, device: torch.device | None = None, filling: int = POISON) -> Tensor:
    """A poisoned tensor with the same shape, strides, dtype and distance from a 256-byte boundary."""
    skew = int(tensor.storage_offset()) * tensor.element_size() % 256
    size = skew + span(tensor) + 2 * REDZONE_BYTES
    buffer = torch.full((size,), POISON, dtype=torch.uint8, device=device or tensor.device)
    if filling != POISON:
        buffer[REDZONE_BYTES:-REDZONE_BYTES] = filling
    return within(buffer, tensor, skew)


def untouched_like(like: Tensor, skew: int = 0) -> Tensor:
    """Zeros, laid out as `like`, that take memory only where they are touched."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    pages = mmap.mmap(-1, skew + span(like) + 2 * REDZONE_BYTES, flags)
    with contextlib.suppress(OSError):  # a system without huge pages refuses
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return within(torch.frombuffer(pages, dtype=torch.uint8), like, skew)


def within(buffer: Tensor, like: Tensor, skew: int = 0) -> Tensor:
    """A tensor laid out as `like`, whose storage is the bytes of `buffer` between the redzones."""
    storage = buffer.untyped_storage()[REDZONE_BYTES : buffer.numel() - REDZONE_BYTES]
    storage._redzone_buffer = buffer
    tensor = torch.empty(0, dtype=like.dtype, device=buffer.device)
    return mark(tensor.set_(storage, skew // like.element_size(), like.shape, like.stride()), MemorySpace.GPU)


def copy_with_redzones(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    copy = poisoned_like(tensor, device)
    stretch_of(copy).copy_(stretch_of(tensor))
    return copy


def tensors_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    return [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]


def _arguments_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """Of one of PyTorch's operators, whose lists are flat."""
    return [one for value in (*args, *kwargs.values()) for one in (value if type(value) is list else [value])]


def copies_on_cpu(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's arguments, with each tensor copied to the CPU, between redzones. Those that share memory still do."""
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
    shared: dict[torch.UntypedStorage, Tensor] = {}

    def start(tensor: Tensor) -> int:
        return int(tensor.storage_offset()) * tensor.element_size()

    def moved(tensor: Tensor) -> Tensor:
        storage, cpu = tensor.untyped_storage(), torch.device("cpu")
        if len(views := [one for one in tensors if one.untyped_storage() is storage]) == 1:
            return copy_with_redzones(tensor, cpu)
        first, end = min(map(start, views)), max(start(one) + span(one) for one in views)
        if storage not in shared:
            stretch = tensor.new_empty(0, dtype=torch.uint8).set_(storage, first, (end - first,), (1,))
            shared[storage] = copy_with_redzones(stretch, cpu)
        offset = (start(shared[storage]) + start(tensor) - first) // tensor.element_size()
        copy = tensor.new_empty(0, device=cpu)
        return copy.set_(shared[storage].untyped_storage(), offset, tensor.shape, tensor.stride())

    return tree_map_only(Tensor, moved, (args, kwargs))


def redzones(tensor: Tensor) -> tuple[Tensor, Tensor] | None:
    """The bytes before and after a tensor's storage; None if it has no redzones."""
    buffer = getattr(tensor.untyped_storage(), "_redzone_buffer", None)
    return None if buffer is None else (buffer[:REDZONE_BYTES], buffer[-REDZONE_BYTES:])


def as_output(tensor: Tensor) -> Tensor:
    vars(tensor.untyped_storage())["_awaits_a_kernel"] = True
    return tensor


def take_as_output(tensor: Tensor) -> bool:
    """Whether it was allocated empty or zero under RedzoneAllocations, and no call has been given it since."""
    return bool(vars(tensor.untyped_storage()).pop("_awaits_a_kernel", False))


def call_kernel(operator: torch._ops.OpOverload, *args: Any, **kwargs: Any) -> Any:
    """Runs an operator's own kernel, so that a dispatch mode sees what it does inside."""
    on_gpu = any(isinstance(value, Tensor) and value.is_cuda for value in (*args, *kwargs.values()))
    key = torch._C.DispatchKey.CUDA if on_gpu else torch._C.DispatchKey.CPU
    return operator.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)


class RedzoneAllocations(TorchDispatchMode):
    """Swaps each uninitialised tensor, also an extension's own, for a poisoned one with redzones.

    `on_result(tensor, copied_from)` hears of every tensor that one of PyTorch's operators returns.
    `call_operator(operator, *args)` runs those of an extension.
    """

    def __init__(
        self, on_result: Callable[[Tensor, Tensor | None], None], call_operator: Callable[..., Any] = call_kernel
    ) -> None:
        super().__init__()
        self._on_result, self._call_operator = on_result, call_operator
        self.operations, self.filling = 0, POISON
        self.plain_cpu, self.sees_moves = MemorySpace.EITHER, True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace not in ("aten", "prim", "prims", "profiler"):
            with self:
                return self._call_operator(func, *args, **(kwargs or {}))
        self.operations += 1
        result = func(*args, **(kwargs or {}))
        allocates = func.overloadpacket in ALLOCATORS
        if allocates and result.numel() and not result.is_meta and not (kwargs or {}).get("pin_memory"):
            result = result if redzones(result) else poisoned_like(result, filling=self.filling)
        if isinstance(result, Tensor):
            result = self._placed(result, _arguments_of(args, kwargs or {}), is_a_move=func.overloadpacket is _aten.to)
        is_new = allocates or func.overloadpacket in (_aten.zeros, _aten.zeros_like, _aten.new_zeros)
        source = args[0] if args and isinstance(args[0], Tensor) and not is_new else None
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, Tensor):
                if is_new and tensor.is_cpu:
                    as_output(tensor)
                self._on_result(tensor, source)
        return result

    def _placed(self, result: Tensor, arguments: list[Any], *, is_a_move: bool) -> Tensor:
        sources = [value for value in arguments if isinstance(value, Tensor)]
        device = next((value for value in arguments if isinstance(value, torch.device)), None)
        space = space_of_result(device, sources, plain_cpu=self.plain_cpu)
        if space is MemorySpace.HOST and not self.sees_moves:
            space = MemorySpace.EITHER
        if space is not MemorySpace.GPU:
            self.plain_cpu = MemorySpace.EITHER  # from now on it may come from this tensor's options()
        return placed(result, space, sources, is_a_move=is_a_move)
