"""Times PyTorch's products and attention, for a card's `Rates`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F

from ...checking.agreement import without_tf32
from ...timing.timer import Call, device_ms
from ..cards import Card, Rates
from ..library import Arithmetic, Attention, Product

_IN_A_ROW = 12  # calls, since a card under load lowers its clock
_HALF = Product(1, 8192, 8192, 4096, torch.float16, is_aligned=True, allows_tf32=False)
_FLOAT32 = dataclasses.replace(_HALF, rows=4096, terms=2048, dtype=torch.float32)
_ATTENTION = Attention(64, 2048, 2048, 128, torch.float16, is_causal=True, is_masked=False)
_BOTH_PASSES = [_ATTENTION, dataclasses.replace(_ATTENTION, is_backward=True)]


def measure_library() -> dict[str, float]:
    """The ms of one call, by the name of its rate."""

    def product(one: Product) -> Call:
        a, b = (torch.randn(length, one.terms, dtype=one.dtype, device="cuda") for length in (one.rows, one.columns))
        return functools.partial(F.linear, a, b)

    shape = 4, _ATTENTION.queries, _ATTENTION.heads // 4, _ATTENTION.head_size
    grad_y, *inputs = (torch.randn(shape, dtype=_ATTENTION.dtype, device="cuda").transpose(1, 2) for _ in range(4))
    inputs = [one.requires_grad_() for one in inputs]

    def attention() -> None:
        with torch.enable_grad():
            query, key, value = inputs
            torch.autograd.grad(F.scaled_dot_product_attention(query, key, value, is_causal=True), inputs, grad_y)

    def each_ms(call: Call) -> float:
        def in_a_row() -> None:
            for _ in range(_IN_A_ROW):
                call()

        return round(device_ms(in_a_row) / _IN_A_ROW, 6)

    with without_tf32():
        return {"half": each_ms(product(_HALF)), "float32": each_ms(product(_FLOAT32)), "attention": each_ms(attention)}


def with_rates(card: Card, measured_ms: Mapping[str, float]) -> Card:
    slowest = dataclasses.replace(card, rates=Rates(1, 1, 1))
    works: dict[str, Sequence[Arithmetic]] = {"half": [_HALF], "float32": [_FLOAT32], "attention": _BOTH_PASSES}
    rates = (sum(one.ns(slowest) for one in own) / 1e6 / measured_ms[name] for name, own in works.items())
    return dataclasses.replace(card, rates=Rates(*(float(f"{one:.4g}") for one in rates)))
