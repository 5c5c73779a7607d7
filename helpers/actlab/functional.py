"""The course's tuned kernels as drop-in functions, in the manner of torch.nn.functional."""

from torch import Tensor
from torch.overrides import is_tensor_like

from .operators import packaged
from .operators.in_place import InPlace

__all__ = ["fused_chain", "leaky_relu", "relu", "selu", "swish"]


_relu_, _leaky_relu_, _selu_, _swish_ = map(
    InPlace, (packaged.relu, packaged.leaky_relu, packaged.selu, packaged.swish)
)


def relu(x: Tensor, inplace: bool = False) -> Tensor:
    return _relu_(x) if inplace else packaged.relu(x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _leaky_relu_(x, negative_slope) if inplace else packaged.leaky_relu(x, negative_slope)


def selu(x: Tensor, inplace: bool = False) -> Tensor:
    return _selu_(x) if inplace else packaged.selu(x)


def swish(x: Tensor, inplace: bool = False) -> Tensor:
    return _swish_(x) if inplace else packaged.swish(x)


def fused_chain(x: Tensor, add_value: Tensor) -> Tensor:
    """hardtanh(gelu(tanh(swish(x + add_value)))), with add_value along the last dimension."""
    if not isinstance(add_value, Tensor):
        if not is_tensor_like(add_value):
            raise TypeError(f"fused_chain: expected add_value to be a torch.Tensor, got {type(add_value).__name__}")
    elif add_value.dim() == 0 and isinstance(x, Tensor) and x.dim() > 0 and x.is_floating_point():
        add_value = add_value.to(x.dtype)  # as in PyTorch, a 0-dimensional tensor does not widen the result
    return packaged.fused_chain(x, add_value)
