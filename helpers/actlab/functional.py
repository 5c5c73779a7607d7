"""The course's tuned kernels as drop-in functions, in the manner of torch.nn.functional.

`inplace=True` has PyTorch's meaning, but saves nothing: the result is computed and then copied into x.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import is_tensor_like

from .operators import packaged
from .operators.gradients import needs_gradients
from .operators.operator import Operator

__all__ = ["fused_chain", "leaky_relu", "relu", "selu", "swish"]


def _in_place(operator: Operator, x: Tensor, *rest: Any) -> Tensor:
    """By way of copy_, which gives autograd its version check and its rules for views and leaves."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # and may be trained later
    keeps_x = not operator.saves_signs and (is_traced or not isinstance(x, Tensor) or needs_gradients(x))
    if not is_traced and not is_tensor_like(x):
        return operator(x, *rest)  # which says what is wrong with it
    y = operator(x.clone() if keeps_x else x, *rest)
    return x.copy_(y)


def relu(x: Tensor, inplace: bool = False) -> Tensor:
    return _in_place(packaged.relu, x) if inplace else packaged.relu(x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _in_place(packaged.leaky_relu, x, negative_slope) if inplace else packaged.leaky_relu(x, negative_slope)


def selu(x: Tensor, inplace: bool = False) -> Tensor:
    return _in_place(packaged.selu, x) if inplace else packaged.selu(x)


def swish(x: Tensor, inplace: bool = False) -> Tensor:
    return _in_place(packaged.swish, x) if inplace else packaged.swish(x)


def fused_chain(x: Tensor, add_value: Tensor) -> Tensor:
    """hardtanh(gelu(tanh(swish(x + add_value)))), with add_value along the last dimension."""
    if not isinstance(add_value, Tensor):
        if not is_tensor_like(add_value):
            raise TypeError(f"fused_chain: expected add_value to be a torch.Tensor, got {type(add_value).__name__}")
    elif add_value.dim() == 0 and isinstance(x, Tensor) and x.dim() > 0 and x.is_floating_point():
        add_value = add_value.to(x.dtype)  # as in PyTorch, a 0-dimensional tensor does not widen the result
    return packaged.fused_chain(x, add_value)
