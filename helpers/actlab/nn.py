"""The course's tuned kernels as modules, in the manner of torch.nn."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import functional

__all__ = ["SELU", "FusedChain", "LeakyReLU", "ReLU", "Swish"]


class ReLU(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x)


class LeakyReLU(torch.nn.Module):
    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return functional.leaky_relu(x, self.negative_slope)


class SELU(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.selu(x)


class Swish(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.swish(x)


class FusedChain(torch.nn.Module):
    """A linear layer, then add_value, swish, tanh, GELU and hardtanh in one kernel."""

    def __init__(self, in_features: int, out_features: int, add_value_shape: int | Sequence[int]) -> None:
        super().__init__()
        self.matmul = torch.nn.Linear(in_features, out_features)
        self.add_value = torch.nn.Parameter(torch.randn(add_value_shape))

    def forward(self, x: Tensor) -> Tensor:
        return functional.fused_chain(self.matmul(x), self.add_value)
