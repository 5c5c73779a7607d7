"""FusedChain's path over the tensor cores, as an operator that autograd and torch.compile understand."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules import module

from . import split_product
from .definition import Definition
from .gradients import Rule, is_transformed
from .operator import Operator
from .packaged import fused_chain, packaged

_PLAIN = (Tensor, torch.nn.Parameter)
_FEW_ROWS = 5  # up to here, cuBLAS is faster with a bias than without


def is_plain_linear(layer: torch.nn.Module) -> bool:
    """Whether calling it is x @ weight.T + bias and no more, which an adapter or a hook would change."""
    hooks = [layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks]
    hooks += [module._global_forward_pre_hooks, module._global_forward_hooks]
    hooks += [module._global_backward_pre_hooks, module._global_backward_hooks]
    return type(layer).forward is torch.nn.Linear.forward and "forward" not in layer.__dict__ and not any(hooks)


def plain_chain(x: Tensor, weight: Tensor, bias: Tensor | None, add_value: Tensor) -> Tensor:
    """cuBLAS picks a slower float32 kernel when it is given a bias, so the chain's kernel adds that."""
    is_cast = torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    is_few = not is_traced and x.numel() <= _FEW_ROWS * weight.shape[-1]
    if bias is None or is_cast or is_few or not bias.dtype == add_value.dtype == torch.float32:
        return fused_chain(F.linear(x, weight, bias), add_value)  # in 16 bits, the other sum would round differently
    return fused_chain(F.linear(x, weight), bias + add_value)


def applies(x: Tensor, weight: Tensor) -> bool:
    """Anything else, bad input included, is for the plain path."""
    return (
        x.dtype == weight.dtype == torch.float32
        and x.device == weight.device
        and x.device.type in ("cpu", "cuda")
        and x.dim() > 0
        and x.shape[-1] == weight.shape[1]
        and x.numel() > 0
        and weight.numel() > 0
        and not torch.is_autocast_enabled(x.device.type)
        # When tracing, the operator decides at run time, so that a dynamic batch stays one graph.
        and (torch.compiler.is_compiling() or (split_product.is_faster(x, weight) and not _needs_plain_product(weight)))
    )


def _needs_plain_product(weight: Tensor) -> bool:
    """That has derivatives which the operator below lacks, and a quantized weight has a product of its own."""
    return type(weight) not in _PLAIN or is_transformed()


def can_fuse_chain(x: Tensor, weight: Tensor, bias: Tensor, add_value: Tensor) -> bool:
    """Not in training, where backward needs the sum before the chain."""
    may_train = torch.is_grad_enabled() and any(one.requires_grad for one in (x, weight, bias, add_value))
    return not may_train and add_value.dtype == x.dtype and add_value.dim() <= x.dim()


def _run(x: Tensor, weight: Tensor, bias: Tensor, add_value: Tensor | None) -> Tensor:
    with torch.no_grad():
        if not split_product.is_faster(x, weight):
            return F.linear(x, weight, bias) if add_value is None else plain_chain(x, weight, bias, add_value)
        return split_product.linear(packaged("tensor_cores", x.device), x, weight, bias, add_value).detach()


def _output(x: Tensor, weight: Tensor, bias: Tensor, add_value: Tensor | None) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[0])


def _backward(
    needed: tuple[bool, ...], grad_y: Tensor, x: Tensor, weight: Tensor, bias: Tensor, add_value: Tensor | None
) -> tuple[Tensor | None, ...]:
    if add_value is not None:
        raise NotImplementedError("this FusedChain was traced without gradients: trace it again with them")
    rows = grad_y.reshape(-1, weight.shape[0])
    return (
        _product(grad_y, weight) if needed[0] else None,
        _product(rows.T, x.reshape(-1, weight.shape[1])) if needed[1] else None,
        rows.sum(0) if needed[2] else None,
    )


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Through the operator itself, which keeps it differentiable and traceable."""
    return a @ b if a.numel() == 0 or not _splits(a, b.T) else split_linear(a, b.T, b.new_zeros(b.shape[1]), None)


def _splits(x: Tensor, weight: Tensor) -> bool:
    """When tracing, the operator decides at run time, so that a dynamic batch stays one graph."""
    return torch.compiler.is_compiling() or type(x) not in _PLAIN or split_product.is_faster(x, weight)


_SCHEMA = torch._C.parse_schema("split_linear(Tensor x, Tensor weight, Tensor bias, Tensor? add_value) -> Tensor")
_RULE = Rule("split_linear", _run, _backward, is_composite=True)
split_linear = Operator(Definition(_SCHEMA, _RULE, gradients=3, fake=_output, takes_a_batch=True))
