"""The course's tuned kernels as drop-in functions, in the manner of torch.nn.functional.

`inplace=True` has PyTorch's meaning, but saves nothing: the result is computed and then copied into x.
"""

from torch import Tensor
from torch.overrides import is_tensor_like

from .operators.activation import Activation

__all__ = ["fused_chain", "leaky_relu", "relu", "selu", "swish"]

_relu = Activation("relu", saves_signs=True)
_leaky_relu = Activation("leaky_relu", "float negative_slope=0.01", saves_signs=True)
_selu = Activation("selu")
_swish = Activation("swish")
_fused_chain = Activation("fused_chain", "Tensor add_value")


def relu(x: Tensor, inplace: bool = False) -> Tensor:
    return _relu.call_in_place(x) if inplace else _relu.call(x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _leaky_relu.call_in_place(x, negative_slope) if inplace else _leaky_relu.call(x, negative_slope)


def selu(x: Tensor, inplace: bool = False) -> Tensor:
    return _selu.call_in_place(x) if inplace else _selu.call(x)


def swish(x: Tensor, inplace: bool = False) -> Tensor:
    return _swish.call_in_place(x) if inplace else _swish.call(x)


def fused_chain(x: Tensor, add_value: Tensor) -> Tensor:
    """hardtanh(gelu(tanh(swish(x + add_value)))), with add_value along the last dimension."""
    if not isinstance(add_value, Tensor):
        if not is_tensor_like(add_value):
            raise TypeError(f"fused_chain: expected add_value to be a torch.Tensor, got {type(add_value).__name__}")
    elif add_value.dim() == 0 and isinstance(x, Tensor) and x.dim() > 0 and x.is_floating_point():
        add_value = add_value.to(x.dtype)  # as in PyTorch, a 0-dimensional tensor does not widen the result
    return _fused_chain.call(x, add_value)
