"""What PyTorch's own kernels cost beyond their bytes: products, attention, and loops that cannot use vectors."""

import math
from dataclasses import dataclass

import torch

from .cards import Card

_NARROW = (torch.float16, torch.bfloat16)
_TILES = {(128, 256): 1.0, (128, 128): 0.9, (64, 64): 0.55}  # cuBLAS's usual ones, and their share of the best rate
_RAMP = 128  # a tile's start and end take as long as so many more terms would
_UNALIGNED = 0.17  # of the rate is left where a matrix's rows do not start on 16-byte boundaries


@dataclass(frozen=True)
class Product:
    batch: int
    rows: int
    columns: int
    terms: int
    dtype: torch.dtype
    is_aligned: bool
    allows_tf32: bool

    def ns(self, card: Card) -> float:
        def with_tiles(height: int, width: int) -> float:
            tiles = self.batch * math.ceil(self.rows / height) * math.ceil(self.columns / width)
            # Few tiles of a long sum are split along it.
            pieces = max(1, min(card.sizes.multiprocessors // max(tiles, 1), self.terms // 1024))
            waves = math.ceil(tiles * pieces / card.sizes.multiprocessors)
            return 2 * waves * card.sizes.multiprocessors * height * width * (self.terms / pieces + _RAMP)

        operations = min(with_tiles(*tile) / share for tile, share in _TILES.items())
        return operations / self._tflops(card) / 1e3

    def _tflops(self, card: Card) -> float:
        rates, from_ampere = card.known_rates, card.sizes.capability >= 80
        if self.dtype == torch.float16 or (self.dtype == torch.bfloat16 and from_ampere):
            return rates.half_tflops * (1 if self.is_aligned else _UNALIGNED)
        if self.dtype == torch.float64:
            return rates.float32_tflops * min(1, 2 / card.constants.float64_cycles * 1.1)
        return rates.half_tflops / 2 if self.allows_tf32 and from_ampere else rates.float32_tflops


@dataclass(frozen=True)
class Attention:
    heads: int  # of the whole batch
    queries: int
    keys: int
    head_size: int
    dtype: torch.dtype
    is_causal: bool
    is_masked: bool
    is_backward: bool = False

    def ns(self, card: Card) -> float:
        keys = (min(self.keys, self.queries) / 2 if self.is_causal else self.keys) + 256
        operations = (10.7 if self.is_backward else 3.3) * self.heads * self.queries * keys * (self.head_size + 32)
        rates = card.known_rates
        is_fast = self.dtype == torch.float16 or (self.dtype in _NARROW and card.sizes.capability >= 80)
        tflops = rates.attention_tflops * (0.6 if self.is_masked else 1) if is_fast else 1.1 * rates.float32_tflops
        return operations / tflops / 1e3


@dataclass(frozen=True)
class Loop:
    """One that spends so many cycles of a multiprocessor on each element."""

    elements: int
    cycles: float

    def ns(self, card: Card) -> float:
        return self.elements * self.cycles / card.sizes.multiprocessors / card.sizes.clock_ghz


Arithmetic = Product | Attention | Loop
