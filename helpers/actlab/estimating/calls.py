"""Calls a function on placeholders, and lists what it asks of a GPU: launches, and operators of PyTorch."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from ..checking import triton_kernels
from ..common.errors import Declined, KernelError, UnsupportedError
from ..compiler.project import Project
from ..emulator.placeholders import Placeholder, Placeholders, own_values, placeholder_behind
from ..emulator.redzones import ALLOCATORS, call_kernel, span
from ..emulator.runtime import Launch
from ..emulator.session import Region, Sampling, Session
from . import weights
from .as_on_cuda import AsOnCuda, arithmetic_of, bytes_read_again
from .indices import KnownIndices
from .library import Arithmetic, Attention, Product

MOST_LAUNCHES, MOST_PARTS = 1000, 10_000  # of kernels that were built here, and of all
SAMPLED_BLOCKS = 5  # on the emulator

_MOST_ACCESSES = 1 << 22
_READ_IN_PART = ("embedding", "nll_loss_forward", "nll_loss_backward")  # their large input is only indexed
# PyTorch's operators that pass over their tensors once, besides those that it tags as pointwise or as reductions.
_ONE_PASS = (
    *("_to_copy", "copy", "clone", "cat", "stack", "flip", "roll", "repeat", "constant_pad_nd", "lift_fresh"),
    *("fill", "zero", "zeros", "ones", "full", "new_zeros", "new_ones", "new_full", "scalar_tensor", "arange"),
    *("linspace", "rand", "randn", "randint", "normal", "uniform", "bernoulli", "native_dropout", "slice", "select"),
    *("elu", "celu", "gelu", "glu", "hardtanh", "hardswish", "hardsigmoid", "hardshrink", "softshrink", "leaky_relu"),
    *("log_sigmoid", "mish", "silu", "softplus", "threshold", "_prelu_kernel", "where", "masked_fill"),
    *("sum", "mean", "amax", "amin", "max", "min", "var", "std", "logsumexp", "linalg_vector_norm"),
    *("_softmax", "_log_softmax", "native_layer_norm", "_fused_rms_norm"),
    *("mm", "addmm", "bmm", "baddbmm", "embedding", "embedding_dense", "nll_loss", "tril", "triu"),
)


@dataclass(frozen=True)
class KernelLaunch:
    launch: Launch
    project: Project
    regions: list[Region]
    accesses: np.ndarray  # as the emulator saw them
    placeholders: Placeholders
    operator: str = ""  # whose host code launched it
    argument_count: int = 0  # of the regions, which start with those

    @property
    def likeness(self) -> object:
        """Equal for the launches of a model's layers, which differ only in where their tensors lie."""
        launch, given = self.launch, self.regions[: self.argument_count]
        numbers = tuple(one for one in launch.arguments if isinstance(one, np.number))
        tensors = tuple((one.dimensions, one.dtype) for one in given)
        return self.project, self.operator, launch.kernel, launch.grid, launch.block, numbers, tensors

    @property
    def tensors(self) -> list[Placeholder]:
        return self.placeholders.all


@dataclass(frozen=True)
class TorchOperator:
    name: str
    read: dict[Placeholder, int]  # bytes
    written: dict[Placeholder, int]
    skipped_bytes: int  # fetched in vain: between the elements of a view with gaps, or for a second time
    arithmetic: Arithmetic | None = None


@dataclass(frozen=True)
class Calls:
    parts: list[KernelLaunch | TorchOperator]
    placeholders: Placeholders
    results: Any

    @property
    def tensors(self) -> list[Placeholder]:
        return self.placeholders.all

    @functools.cached_property
    def is_a_model(self) -> bool:
        return any(isinstance(getattr(one, "arithmetic", None), Product | Attention) for one in self.parts)

    @property
    def temporaries(self) -> set[Placeholder]:
        return self.placeholders.allocated - _bytes_of(self.results).keys()


def call_on_placeholders(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    multiprocessors: int,
    values_of: Callable[[Placeholder], np.ndarray] = own_values,
    *,
    any_operator: bool = False,
) -> Calls:
    """With `any_operator`, PyTorch's library calls give shapes too, though bytes do not tell their time."""
    floats = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor) and one.is_floating_point()]
    placeholders = Placeholders(floats[0].numel() if floats else 1)
    sampling = Sampling(SAMPLED_BLOCKS, multiprocessors, placeholders, values_of)
    session = Session(access_limit=_MOST_ACCESSES, is_quiet=True, sampling=sampling)
    mode = _WithoutComputing(session, placeholders, any_operator)
    args, kwargs = session.arguments(args, kwargs)
    try:
        with (
            weights.on_placeholders(placeholders, [function, *tree_leaves((args, kwargs))]),
            session,
            mode,
            mode.as_on_cuda.in_the_dispatcher(),
            triton_kernels.launches_go_to(_decline_triton),
        ):
            results = function(*args, **kwargs)
    except UnsupportedError as error:
        raise Declined(f"its launches are found on the emulator, and {error}") from None
    except KernelError as error:
        if error.kind == "too-large":
            raise Declined(f"{error}. CUDA's own memory functions are outside the model: use tensors.") from None
        if error.kind == "out-of-bounds" and any(one.has_random_indices for one in placeholders.all):
            raise KernelError(
                f"{error}\nIts integer tensors were given random indices: pass real ones.", error.kind
            ) from None
        raise
    mode.collect_launches()
    return Calls(mode.parts, placeholders, results)


def _decline_triton(kernel: Any, *args: Any, **kwargs: Any) -> None:
    raise Declined(f"it launches the Triton kernel {kernel.fn.__name__}, and only CUDA C++ is estimated")


def _bytes_of(values: Any) -> dict[Placeholder, int]:
    sizes: dict[Placeholder, int] = {}
    for tensor in (one for one in tree_leaves(values) if isinstance(one, Tensor)):
        if placeholder := placeholder_behind(tensor):
            sizes[placeholder] = min(sizes.get(placeholder, 0) + min(tensor.nbytes, span(tensor)), placeholder.size)
    return sizes


def _skipped_bytes(tensor: Tensor) -> int:
    """Memory delivers 64 bytes at a time."""
    step = min(
        (stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and stride), default=1
    )
    useful = min(tensor.nbytes, span(tensor))
    return min(useful * min(step, 64 // tensor.element_size()), span(tensor)) - useful


def _passes_once(operator: torch._ops.OpOverload) -> bool:
    name = operator.overloadpacket.__name__.removesuffix("_")
    for suffix in ("_like", "_data", "_backward", "_forward"):
        name = name.removesuffix(suffix)
    return name in _ONE_PASS or any(tag.name in ("pointwise", "reduction") for tag in operator.tags)


class _WithoutComputing(TorchDispatchMode):
    """PyTorch's operators give placeholders of the right shapes, and their bytes are counted."""

    def __init__(self, session: Session, placeholders: Placeholders, any_operator: bool) -> None:
        super().__init__()
        self._session, self._placeholders, self._any_operator = session, placeholders, any_operator
        self.parts: list[KernelLaunch | TorchOperator] = []
        self._launches, self._indices = 0, KnownIndices()
        self.as_on_cuda = AsOnCuda(self.count_kernel)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it, which takes seconds

    def collect_launches(self) -> None:
        while self._session.calls:
            call = self._session.calls.pop(0)
            for region in call.regions[: call.argument_count]:
                self._indices.forget(region.start)
            for number, launch in enumerate(call.launches):
                accesses = call.accesses[call.accesses["launch"] == number]
                where = call.extension.project, call.regions, accesses, self._placeholders
                self._add(KernelLaunch(launch, *where, call.operator, call.argument_count))

    def count_kernel(
        self, name: str, read: Any, written: Any, arithmetic: Arithmetic | None = None, again: int = 0
    ) -> None:
        self.collect_launches()
        skipped = again + sum(_skipped_bytes(one) for one in tree_leaves(read) if isinstance(one, Tensor))
        self._add(TorchOperator(name, _bytes_of(read), _bytes_of(written), skipped, arithmetic))

    def _add(self, part: KernelLaunch | TorchOperator) -> None:
        self._launches += isinstance(part, KernelLaunch)
        if self._launches > MOST_LAUNCHES or len(self.parts) == MOST_PARTS:
            most = MOST_LAUNCHES if self._launches > MOST_LAUNCHES else MOST_PARTS
            raise Declined(f"it launches more than {most:,} kernels: estimate one iteration of its loop")
        self.parts.append(part)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = self._placeholders.replace((args, kwargs or {}))
        if func.namespace not in ("aten", "prim", "prims", "profiler"):
            return self._run_extension(func, args, kwargs)
        if fused := self.as_on_cuda.functions.get(func):  # which gets this far in inference mode
            with self:
                return fused(*args, **kwargs)
        is_one_kernel = func.overloadpacket in ALLOCATORS or _passes_once(func)
        if not is_one_kernel or func.is_view:
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if func.is_view or torch.Tag.inplace_view in func.tags or func.namespace != "aten" or "_view" in func.name():
            return func(*args, **kwargs)
        if func.overloadpacket.__name__ in ("_reinterpret_tensor", "set_"):
            return func(*args, **kwargs)
        self.collect_launches()
        if torch.Tag.data_dependent_output in func.tags and self._indices.can_compute(func, (args, kwargs)):
            return self._indices.compute(func, args, kwargs)
        if torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags:
            raise Declined(f"it needs a tensor's values, for {func.overloadpacket}, and an estimate computes none")
        is_of_indices = bool(_bytes_of(args)) and self._indices.can_compute(func, (args, kwargs))
        if not (is_one_kernel or is_of_indices or self._any_operator):
            raise Declined(
                f"it calls {func.overloadpacket}, and library calls are outside the model: bytes do not tell their time"
            )
        return self._count(func, args, kwargs)

    def _run_extension(self, func: Any, args: Any, kwargs: Any) -> Any:
        if not func.namespace.startswith("actlab"):
            raise Declined(f"it calls {func.overloadpacket}, which was not built from a cell or by actlab.load")
        with self:
            return call_kernel(func, *args, **kwargs)

    def _count(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        on_meta = functools.partial(tree_map_only, Tensor, _on_meta)
        placed = {"device": "meta"} if any(one.name == "device" for one in func._schema.arguments) else {}
        shapes = func(*on_meta(args), **on_meta(kwargs) | placed)
        if func._schema.is_mutable:
            result = kwargs.get("out", args[0])
            for one in (one for one in tree_leaves(result) if isinstance(one, Tensor)):
                self._indices.forget(one.data_ptr())
        elif func.overloadpacket not in ALLOCATORS and self._indices.can_compute(func, (args, kwargs), shapes):
            real = self._indices.compute(func, args, kwargs)
            self._indices.keep(result := self._placeholders.replace(real, is_given=False), real)
        else:
            result = self._placeholders.replace(shapes, is_given=False)
        if func.overloadpacket not in ALLOCATORS and any(_bytes_of(result).values()):
            name = func.overloadpacket.__name__
            is_only_written = name.endswith("_like") or name.startswith(("new_", "copy_", "fill_", "zero_"))
            read = [args[is_only_written:], {key: value for key, value in kwargs.items() if key != "out"}]
            if name in _READ_IN_PART:
                read = [result] * (name == "embedding")
            self.count_kernel(name, read, result, arithmetic_of(func, args, result), bytes_read_again(func, args))
        return result


def _on_meta(tensor: Tensor) -> Tensor:
    with _disable_current_modes():
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
