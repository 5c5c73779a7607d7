"""Language models in plain PyTorch, on which estimates are fitted and judged."""

import functools
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actlab import functional
from actlab.timing.timer import device_ms


@dataclass(frozen=True)
class Shape:
    kind: str  # "gpt" has LayerNorm, biases and GELU. "llama" is written as transformers has it, and "swapped" has ours
    layers: int
    width: int
    hidden: int
    heads: int
    words: int
    batch: int
    length: int
    dtype: torch.dtype = torch.bfloat16
    has_backward: bool = True

    @property
    def name(self) -> str:
        sizes = f"{self.layers} layers of {self.width}, {self.words:,} words, {self.batch} × {self.length:,} tokens"
        passes = "" if self.has_backward else ", forward"
        return f"{self.kind}, {sizes}, {str(self.dtype).removeprefix('torch.')}{passes}"

    @property
    def description(self) -> str:
        kind = {"gpt": "GPT", "llama": "Llama", "swapped": "Llama with actlab"}[self.kind]
        return self.name.replace(self.kind, kind).replace(f"{self.words:,} words", f"vocabulary {self.words:,}")

    def inputs_on(self, device: str) -> tuple["LanguageModel", Tensor]:
        with torch.device(device):
            return LanguageModel(self).to(self.dtype), torch.randint(self.words, (self.batch, self.length + 1))

    def step(self, model: "LanguageModel", tokens: Tensor) -> None:
        with torch.set_grad_enabled(self.has_backward):
            loss = model(tokens)
        if self.has_backward:
            torch.autograd.grad(loss, list(model.parameters()))

    def measured_ms(self) -> float:
        torch.cuda.empty_cache()
        return device_ms(functools.partial(self.step, *self.inputs_on("cuda")))


TRIALS = [
    Shape("llama", 4, 2048, 8192, 32, 128256, 4, 2048),
    Shape("swapped", 4, 2048, 8192, 32, 128256, 4, 2048),
    Shape("gpt", 6, 768, 3072, 12, 50257, 16, 1024),
    Shape("llama", 4, 1024, 2816, 8, 32000, 16, 1024, torch.float16),
    Shape("gpt", 2, 1024, 4096, 16, 8192, 8, 512, torch.float32),
]
HELD_OUT = [
    Shape("llama", 3, 4096, 14336, 32, 32768, 1, 8192),
    Shape("llama", 12, 896, 4864, 14, 151936, 8, 1024),
    Shape("swapped", 12, 896, 4864, 14, 151936, 8, 1024),
    Shape("swapped", 6, 3072, 8192, 24, 32064, 2, 4096, torch.float16),
    Shape("gpt", 8, 1600, 6400, 25, 50304, 8, 1024),
    Shape("gpt", 12, 512, 2048, 8, 16384, 128, 256, torch.float16),
    Shape("llama", 8, 1536, 4096, 12, 49152, 8, 2048, has_backward=False),
    Shape("llama", 4, 768, 2048, 12, 16000, 8, 1024, torch.float32),
]


class Norm(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.is_ours, self.weight = shape.kind == "swapped", nn.Parameter(torch.ones(shape.width))

    def forward(self, x: Tensor) -> Tensor:
        if self.is_ours:
            return functional.rms_norm(x, self.weight.shape, self.weight, 1e-6)
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def _norm(shape: Shape) -> nn.Module:
    return nn.LayerNorm(shape.width) if shape.kind == "gpt" else Norm(shape)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, width, is_gpt = shape, shape.width, shape.kind == "gpt"
        self.before_attention, self.before_mlp = _norm(shape), _norm(shape)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width, is_gpt) for _ in range(4))
        self.up, self.down = nn.Linear(width, shape.hidden, is_gpt), nn.Linear(shape.hidden, width, is_gpt)
        if not is_gpt:
            self.gate = nn.Linear(width, shape.hidden, False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        kind, normed = self.shape.kind, self.before_attention(x)
        projections = self.query, self.key, self.value
        query, key, value = (one(normed).unflatten(-1, (self.shape.heads, -1)).transpose(1, 2) for one in projections)
        if kind != "gpt":
            query, key = _rotated(query, cos, sin), _rotated(key, cos, sin)
        x = x + self.mix(F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2))
        up = self.up(normed := self.before_mlp(x))
        if kind == "gpt":
            return x + self.down(F.gelu(up))
        gate = self.gate(normed)
        return x + self.down(functional.swiglu(gate, up) if kind == "swapped" else F.silu(gate) * up)


class LanguageModel(nn.Module):
    angles: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.is_ours, self.embedding = shape.kind == "swapped", nn.Embedding(shape.words, shape.width)
        self.layers, self.norm = nn.ModuleList(Layer(shape) for _ in range(shape.layers)), _norm(shape)
        self.head = nn.Linear(shape.width, shape.words, False)
        self.register_buffer("angles", torch.randn(shape.length, shape.width // shape.heads))

    def forward(self, tokens: Tensor) -> Tensor:
        x, cos, sin = self.embedding(tokens[:, :-1]), self.angles.cos(), self.angles.sin()
        for layer in self.layers:
            x = layer(x, cos, sin)
        logits, labels = self.head(self.norm(x)).flatten(0, 1), tokens[:, 1:].flatten()
        return functional.cross_entropy(logits, labels) if self.is_ours else F.cross_entropy(logits.float(), labels)
