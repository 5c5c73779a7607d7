"""FusedChain's path over the tensor cores, as an operator that autograd and torch.compile understand."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from .. import functional
from . import split_product
from .library import packaged


def applies(x: Tensor, weight: Tensor) -> bool:
    """Anything else, bad input included, is for the plain path."""
    return (
        isinstance(x, Tensor)
        and x.dtype == weight.dtype == torch.float32
        and x.device == weight.device
        and x.device.type in ("cpu", "cuda")
        and x.dim() > 0
        and x.shape[-1] == weight.shape[1]
        and x.numel() > 0
        and weight.numel() > 0
        and not torch.is_autocast_enabled(x.device.type)
        # When tracing, the operator decides at run time, so that a dynamic batch stays one graph.
        and (torch.compiler.is_compiling() or (split_product.is_faster(x, weight) and not _is_transformed()))
    )


def _is_transformed() -> bool:
    """Under forward mode or torch.func, the operator below would drop derivatives in silence."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def linear_chain(x: Tensor, weight: Tensor, bias: Tensor, add_value: Tensor) -> Tensor:
    may_train = torch.is_grad_enabled() and any(one.requires_grad for one in (x, weight, bias, add_value))
    if may_train or add_value.dtype != x.dtype or add_value.dim() > x.dim():
        return functional.fused_chain(_split_linear(x, weight, bias, None), add_value)  # backward needs the sum
    return _split_linear(x, weight, bias, add_value)


def _run(x: Tensor, weight: Tensor, bias: Tensor, add_value: Tensor | None) -> Tensor:
    with torch.no_grad():
        if not split_product.is_faster(x, weight):
            product = F.linear(x, weight, bias)
            return product if add_value is None else functional.fused_chain(product, add_value)
        ops = packaged("tensor_cores", x.device)
        halves = split_product.split(ops, weight, is_weight=True)
        return split_product.split_linear(ops, x, halves, bias, add_value).detach()


def _output(x: Tensor, weight: Tensor, bias: Tensor, add_value: Tensor | None) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[0])


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias, add_value = ctx.saved_tensors
    if add_value is not None:
        raise NotImplementedError("this FusedChain was traced without gradients: trace it again with them")
    rows, (wants_x, wants_weight, wants_bias, _) = grad_y.reshape(-1, weight.shape[0]), ctx.needs_input_grad
    return (
        grad_y @ weight if wants_x else None,
        rows.T @ x.reshape(-1, weight.shape[1]) if wants_weight else None,
        rows.sum(0) if wants_bias else None,
        None,
    )


# Not torch.library.custom_op, whose first call imports Dynamo and so takes seconds.
torch.library.define("actlab::split_linear", "(Tensor x, Tensor weight, Tensor bias, Tensor? add_value) -> Tensor")
torch.library.impl("actlab::split_linear", "CompositeExplicitAutograd", _run)
torch.library.register_fake("actlab::split_linear", _output)
torch.library.register_autograd("actlab::split_linear", _backward, setup_context=_save)
_split_linear = torch.ops.actlab.split_linear.default
