"""What an error on a GPU means, from codes and counters and not from its text."""

import ast
import contextlib
import linecache
import re
import traceback
from collections.abc import Iterator

import torch

_OUT_OF_MEMORY, _FAULTS = 2, {700: "out-of-bounds", 716: "misaligned"}  # values of cudaError_t


def fault_kind(error: BaseException) -> str:
    return _FAULTS.get(getattr(error, "error_code", 0), "crash")


def lasting_error(device: torch.device) -> RuntimeError | None:
    """After a fault, a GPU answers every call of this process with one."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize()
    except RuntimeError as error:
        return error
    return None


@contextlib.contextmanager
def typed_out_of_memory() -> Iterator[None]:
    """An extension's failed allocation arrives as a plain RuntimeError, but the allocator has counted it."""
    before = _failed_allocations()
    try:
        yield
    except RuntimeError as error:
        if _failed_allocations() > before or getattr(error, "error_code", 0) == _OUT_OF_MEMORY:
            raise torch.OutOfMemoryError(str(error)) from None
        raise


def _failed_allocations() -> int:
    return int(torch.cuda.memory_stats_as_nested_dict().get("num_ooms", 0))


def demand_for_a_gpu(error: BaseException) -> str | None:
    """The condition, if the error came from a test such as `assert x.is_cuda`."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))):
            if isinstance(node, ast.Assert | ast.If):
                raising = node if isinstance(node, ast.Assert) else node.body[0]
                is_it = isinstance(raising, ast.Assert | ast.Raise) and raising.lineno <= line <= (
                    raising.end_lineno or 0
                )
                if is_it and re.search(r"cuda|\bDEVICE\b", condition := ast.unparse(node.test)):
                    return condition
    return None


def other_gpu_library(error: BaseException) -> str | None:
    """The GPU library, or the part of torch.cuda, that an error came out of."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if module.split(".")[0] in ("triton", "cupy", "numba", "pycuda", "tilelang", "cutlass"):
            return str(module.split(".")[0])
        if module.startswith("torch.cuda"):
            return f"torch.cuda.{frame.f_code.co_qualname.removesuffix('.__new__').removesuffix('.__init__')}"
    return None
