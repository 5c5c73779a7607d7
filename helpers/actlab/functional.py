"""The course's tuned kernels as functions, in the manner of torch.nn.functional."""

from torch import Tensor

from .build.library import packaged

__all__ = ["fused_chain", "leaky_relu", "relu", "selu", "swish"]


def relu(x: Tensor) -> Tensor:
    return packaged("relu", x.device).relu(x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return packaged("leaky_relu", x.device).leaky_relu(x, negative_slope)


def selu(x: Tensor) -> Tensor:
    return packaged("selu", x.device).selu(x)


def swish(x: Tensor) -> Tensor:
    return packaged("swish", x.device).swish(x)


def fused_chain(x: Tensor, add_value: Tensor) -> Tensor:
    return packaged("fused_chain", x.device).fused_chain(x, add_value)
