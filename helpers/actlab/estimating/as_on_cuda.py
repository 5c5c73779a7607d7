"""Placeholders lie on the CPU, where PyTorch takes apart some functions that are one kernel on a GPU."""

import contextlib
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .library import Arithmetic, Attention, Loop, Product

Count = Callable[..., None]  # takes a kernel's name, what it reads, what it writes, and any arithmetic

# A multiprocessor's cycles for each element, from profiles of the models among the trials.
_WITHOUT_VECTORS = 0.85  # in a view or a broadcast
_IN_A_CONVERSION = 0.7
_IN_KERNELS = {"cat": 1.15, "native_layer_norm": 0.75, "native_layer_norm_backward": 2.3}
_IN_RMS_NORM = 0.6
_WIDEST_KEPT_ROW = 48 * 1024  # bytes; softmax's kernels read a wider one again for each of their passes

_one_at_a_time = threading.RLock()  # the dispatcher takes one replacement for an operator


def arithmetic_of(operator: torch._ops.OpOverload, args: Any, result: Any) -> Arithmetic | None:
    name, tensors = operator.overloadpacket.__name__, [one for one in tree_leaves(args) if isinstance(one, Tensor)]
    if name in ("mm", "addmm", "bmm", "baddbmm"):
        a, b = tensors[-2:]
        is_aligned = all(max(one.stride()[-2:]) * one.element_size() % 16 == 0 for one in (a, b, result))
        allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
        return Product(math.prod(a.shape[:-2]), a.shape[-2], b.shape[-1], a.shape[-1], a.dtype, is_aligned, allows_tf32)
    if name in _IN_KERNELS:
        return Loop(tree_leaves(result)[0].numel(), _IN_KERNELS[name])
    if isinstance(result, Tensor) and (torch.Tag.pointwise in operator.tags or name in ("copy_", "_to_copy", "clone")):
        whole = [one for one in (*tensors, result) if one.dim()]
        if len({(one.shape, one.stride()) for one in whole}) > 1:
            return Loop(result.numel(), _WITHOUT_VECTORS)
        return Loop(result.numel(), _IN_A_CONVERSION) if len({one.dtype for one in whole} - {torch.bool}) > 1 else None
    return None


def bytes_read_again(operator: torch._ops.OpOverload, args: Any) -> int:
    name = operator.overloadpacket.__name__
    if "softmax" not in name or not (x := args[0]).dim():
        return 0
    is_backward = "backward" in name
    is_wide = x.shape[args[2 if is_backward else 1]] * x.element_size() > _WIDEST_KEPT_ROW
    return is_wide * (1 if is_backward else 2) * x.nbytes


class AsOnCuda:
    """What takes the place of those functions."""

    def __init__(self, count: Count) -> None:
        self._count, aten = count, torch.ops.aten
        self.functions: dict[torch._ops.OpOverload, Callable[..., Tensor]] = {
            aten.rms_norm.default: self._rms_norm,
            aten.dropout.default: _dropout,
            aten.scaled_dot_product_attention.default: self._attention,
        }

    @contextlib.contextmanager
    def in_the_dispatcher(self) -> Iterator[None]:
        """Only there are the calls seen that PyTorch's own Python makes, or that backward makes again."""
        thread = threading.get_ident()

        def call(operator: torch._ops.OpOverload, *args: Any, **kwargs: Any) -> Tensor:
            return (self.functions[operator] if threading.get_ident() == thread else operator.decompose)(
                *args, **kwargs
            )

        with _one_at_a_time, torch.library._scoped_library("aten", "IMPL") as library:
            for operator in self.functions:
                library.impl(operator, functools.partial(call, operator), "AutogradCPU")
            yield

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **_: Any,
    ) -> Tensor:
        *heads, queries, size = query.shape
        work = Attention(math.prod(heads), queries, key.shape[-2], size, query.dtype, is_causal, attn_mask is not None)
        return _FusedAttention.apply(self._count, work, query, key, value)

    def _rms_norm(self, input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: Any = None) -> Tensor:
        if weight is not None and weight.dtype != input.dtype:  # which a GPU takes apart too
            return torch.ops.aten.rms_norm.default.decompose(input, normalized_shape, weight, eps)
        return _FusedNorm.apply(self._count, input.contiguous(), weight)


def _dropout(input: Tensor, p: float, train: bool) -> Tensor:
    if train and 0 < p < 1:
        return torch.native_dropout(input, p, True)[0]
    return torch.ops.aten.dropout.default.decompose(input, p, train)


class _FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, count: Count, x: Tensor, weight: Tensor | None) -> Tensor:
        ctx.count, y = count, torch.empty_like(x)
        ctx.save_for_backward(x, weight)
        count("_fused_rms_norm", [x, weight], y, Loop(x.numel(), _IN_RMS_NORM))
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        """One kernel for each gradient."""
        grad_y, (x, weight) = grad_y.contiguous(), ctx.saved_tensors
        needed = zip((x, weight), ctx.needs_input_grad[1:], strict=True)
        gradients = [torch.empty_like(one) if is_needed else None for one, is_needed in needed]
        for gradient in (one for one in gradients if one is not None):
            ctx.count("_fused_rms_norm_backward", [grad_y, x], gradient, Loop(x.numel(), _IN_RMS_NORM))
        return None, *gradients


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, count: Count, work: Attention, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        is_as_long = value.shape[-1] == query.shape[-1]
        y = torch.empty_like(query) if is_as_long else query.new_empty(*query.shape[:-1], value.shape[-1])
        ctx.count, ctx.work = count, work
        ctx.save_for_backward(query, key, value)
        count("attention", [query, key, value], y, work)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        inputs, work = ctx.saved_tensors, dataclasses.replace(ctx.work, is_backward=True)
        gradients = list(map(torch.empty_like, inputs))
        ctx.count("attention_backward", [grad_y, inputs], gradients, work)
        return None, None, *gradients
