"""Autograd for built operators.

A file makes NAME differentiable by also registering NAME_backward(grad_y, x, ...), which returns a
gradient for each tensor of NAME. If it registers NAME_with_signs too, the second result of that is
saved for backward in place of x. This file needs only torch, so that an export can carry it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Rule:
    name: str
    forward: Callable[..., Tensor]
    with_signs: Callable[..., tuple[Tensor, Tensor]] | None
    backward: Callable[..., Any]  # (strides of y, grad_y, x or its signs, other arguments)


def with_layout(backward: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel pairs elements by their place in memory, and a gradient can arrive with any strides."""

    def call(strides: Sequence[int], grad_y: Tensor, *arguments: Any) -> Any:
        return backward(_laid_out(grad_y, strides), *arguments)

    return call


def _laid_out(x: Tensor, strides: Sequence[int]) -> Tensor:
    return x if x.stride() == tuple(strides) else x.new_empty_strided(x.shape, strides).copy_(x)


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rule: Rule, x: Tensor, *rest: Any) -> Tensor:
        y, saved = rule.with_signs(x, *rest) if rule.with_signs else (rule.forward(x, *rest), x)
        ctx.save_for_backward(saved, *(value for value in rest if isinstance(value, Tensor)))
        ctx.rule, ctx.strides, ctx.saved_strides = rule, y.stride(), saved.stride()
        ctx.constants = {place: value for place, value in enumerate(rest) if not isinstance(value, Tensor)}
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        rule, saved = ctx.rule, ctx.saved_tensors
        arguments = list(saved)
        if saved[0].stride() != ctx.saved_strides and saved[0].shape == grad_y.shape:  # a hook offloaded it
            arguments[0] = _laid_out(saved[0], ctx.strides)
        for place, value in ctx.constants.items():
            arguments.insert(1 + place, value)

        def call(incoming: Tensor) -> Any:
            return rule.backward(ctx.strides, incoming, *arguments)

        if not torch.is_grad_enabled():
            result = call(grad_y)
        elif rule.with_signs:
            result = _Scaling.apply(call, grad_y)
        else:
            reason = f"{rule.name} has no second derivative: use PyTorch's own operator where you need one"
            result = WithoutBackward.apply(reason, lambda: call(grad_y), grad_y, *saved)
        gradients: list[Tensor | None] = list(result) if isinstance(result, tuple) else [result]
        for place in ctx.constants:
            gradients.insert(1 + place, None)
        return None, *gradients


class _Scaling(torch.autograd.Function):
    """Multiplies each element by a constant, and so is its own derivative."""

    @staticmethod
    def forward(ctx: Any, scale: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        ctx.scale = scale
        return scale(x)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[None, Tensor]:
        return None, _Scaling.apply(ctx.scale, grad_y)


class WithoutBackward(torch.autograd.Function):
    """Raises in backward, where PyTorch would only warn and drop the gradient."""

    @staticmethod
    def forward(ctx: Any, reason: str, call: Callable[[], Any], *tensors: Tensor) -> Any:
        ctx.reason = reason
        return call()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise NotImplementedError(ctx.reason)
