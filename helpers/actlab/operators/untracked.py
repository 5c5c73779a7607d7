"""Calls of which autograd and tracers know nothing: a launch from Python, and a function of a PYBIND11_MODULE."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..common.errors import shorten

_CURE = "register an operator with ACTLAB_OPERATOR"


def refuse_tracers(name: str) -> None:
    """They would record the empty result, and not the kernel that fills it."""
    proxy = torch._C._TorchDispatchModeKey.PROXY
    if torch._C._is_tracing():
        tracer = "torch.jit.trace"
    elif torch._C._get_dispatch_mode(proxy) or torch._ops._get_dispatch_mode_pre_dispatch(proxy):
        tracer = "make_fx or torch.export"
    else:
        return
    raise RuntimeError(f"{tracer} cannot record {name}, and the graph would return unwritten memory: {_CURE}")


def needing_gradients(arguments: Sequence[Any]) -> list[Tensor]:
    needing = [one for one in arguments if isinstance(one, Tensor) and one.requires_grad]
    return needing if torch.is_grad_enabled() else []


def refuse_backward(name: str, written: Tensor, sources: Sequence[Tensor]) -> None:
    """Makes `written` depend on the sources, so that backward raises where it would leave their gradients out."""
    base = written if written._base is None else written._base
    is_a_parameter = any(one.is_leaf and one.requires_grad for one in (base, written))  # which takes no history
    if written.is_floating_point() and not is_a_parameter and not base.is_inference():
        _Untracked.apply(base, name, *sources)


class _Untracked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, written: Tensor, name: str, *sources: Tensor) -> Tensor:
        ctx.name = name
        ctx.mark_dirty(written)
        return written

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        error = NotImplementedError(
            f"{ctx.name} has no backward: call it inside a torch.autograd.Function or {_CURE}, as lesson 6 shows"
        )
        shorten(error)
        raise error
