"""Other ways to run FusedChain's matrix product: the experiments of lesson 08, for inference only."""

import torch
from torch import Tensor

from .. import functional, nn
from ..operators.packaged import packaged
from ..operators.split_product import Halves, split, split_linear


class TF32(nn.FusedChain):
    def forward(self, x: Tensor) -> Tensor:
        before = torch.backends.cuda.matmul.fp32_precision
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        try:
            return super().forward(x)
        finally:
            torch.backends.cuda.matmul.fp32_precision = before


class BFloat16(nn.FusedChain):
    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            return functional.fused_chain(self.matmul(x), self.add_value)


class SplitOnce(nn.FusedChain):
    """Splits the weights on its first call, and never notices that they change."""

    halves: Halves | None = None

    def forward(self, x: Tensor) -> Tensor:
        ops = packaged("tensor_cores", x.device)
        if self.halves is None:
            self.halves = split(ops, self.matmul.weight, is_weight=True)
        return split_linear(ops, x, self.halves, self.matmul.bias, self.add_value)
