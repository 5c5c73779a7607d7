"""The course's tuned kernels as drop-in functions, in the manner of torch.nn.functional."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.overrides import handle_torch_function, is_tensor_like

from .operators import packaged, wrappers
from .operators.in_place import InPlace
from .operators.operator import Operator

__all__ = [
    "cross_entropy",
    "fused_chain",
    "geglu",
    "leaky_relu",
    "relu",
    "rms_norm",
    "selu",
    "softmax",
    "swiglu",
    "swiglu_float8",
    "swish",
]

_NARROW = (torch.float16, torch.bfloat16)
_AUTOCAST_WIDENS_NORMS = torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA")
_relu_, _leaky_relu_, _selu_, _swish_ = map(
    InPlace, (packaged.relu, packaged.leaky_relu, packaged.selu, packaged.swish)
)


def relu(x: Tensor, inplace: bool = False) -> Tensor:
    return _relu_(x) if inplace else packaged.relu(x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _leaky_relu_(x, negative_slope) if inplace else packaged.leaky_relu(x, negative_slope)


def selu(x: Tensor, inplace: bool = False) -> Tensor:
    return _selu_(x) if inplace else packaged.selu(x)


def swish(x: Tensor, inplace: bool = False) -> Tensor:
    return _swish_(x) if inplace else packaged.swish(x)


def fused_chain(x: Tensor, add_value: Tensor) -> Tensor:
    """hardtanh(gelu(tanh(swish(x + add_value)))), with add_value along the last dimension."""
    if not isinstance(add_value, Tensor):
        _require_tensor("fused_chain", "add_value", add_value)
    elif add_value.dim() == 0 and isinstance(x, Tensor) and x.dim() > 0 and x.is_floating_point():
        add_value = add_value.to(x.dtype)  # as in PyTorch, a 0-dimensional tensor does not widen the result
    return packaged.fused_chain(x, add_value)


def swiglu(gate: Tensor, up: Tensor | None = None, *, interleaved: bool = False) -> Tensor:
    """silu(gate) * up. Without `up`, those are one tensor's halves or, interleaved, its even and odd columns."""
    return _gate("swiglu", packaged.swiglu, packaged.swiglu_packed, gate, up, interleaved)


def geglu(gate: Tensor, up: Tensor | None = None, approximate: str = "none", *, interleaved: bool = False) -> Tensor:
    """gelu(gate, approximate) * up, from two tensors or from one as for `swiglu`."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f'geglu: expected approximate to be "none" or "tanh", got {approximate!r}')
    if approximate == "tanh":
        return _gate("geglu", packaged.geglu_tanh, packaged.geglu_tanh_packed, gate, up, interleaved)
    return _gate("geglu", packaged.geglu, packaged.geglu_packed, gate, up, interleaved)


def _gate(name: str, of_two: Operator, of_one: Operator, gate: Tensor, up: Tensor | None, interleaved: bool) -> Tensor:
    if up is None:
        return of_one(gate, bool(interleaved))
    if interleaved:
        raise ValueError(f"{name}: interleaved=True is for one projection, and takes no up")
    _require_tensor(name, "up", up)
    return of_two(gate, up)


def swiglu_float8(gate: Tensor, up: Tensor, group: int | None = 128) -> tuple[Tensor, Tensor]:
    """silu(gate) * up as e4m3 values, and a float32 scale for each group of a row or, with None, for each row."""
    _require_tensor("swiglu_float8", "up", up)
    return packaged.swiglu_float8(gate, up, group=group)


def rms_norm(
    x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    if isinstance(x, Proxy):  # torch.fx cannot follow a branch on a shape
        return handle_torch_function(rms_norm, (x,), x, normalized_shape, weight, eps)
    _require_tensor("rms_norm", "x", x)
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape or (weight is not None and weight.shape != shape):
        given = f"x of shape {tuple(x.shape)}" + (
            "" if weight is None else f" and weights of shape {tuple(weight.shape)}"
        )
        raise RuntimeError(f"rms_norm: normalized_shape {shape} does not fit {given}")
    if _AUTOCAST_WIDENS_NORMS and _is_narrow_under_autocast(x):
        x = x.float()
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    rows = x.flatten(-len(shape)) if len(shape) > 1 else x
    if weight is None:
        y = wrappers.through("rms_norm", _without_weights, [rows, eps], -1)
    else:
        y = packaged.rms_norm(rows, weight.flatten(), eps)
    return (y.unflatten(-1, shape) if len(shape) > 1 else y).to(x.dtype)


def _without_weights(x: Tensor, eps: float) -> Tensor:
    return packaged.rms_norm(x, x.new_ones(x.shape[-1:]), eps)


def cross_entropy(logits: Tensor, labels: Tensor, ignore_index: int = -100, reduction: str = "mean") -> Tensor:
    """The classes are dimension 1, as in PyTorch, or the only one. 16-bit logits give a float32 loss."""
    if isinstance(logits, Proxy):
        return handle_torch_function(cross_entropy, (logits,), logits, labels, ignore_index, reduction)
    _require_tensor("cross_entropy", "logits", logits)
    _require_tensor("cross_entropy", "labels", labels)
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f'cross_entropy: expected reduction to be "none", "sum" or "mean", got {reduction!r}')
    if labels.dtype != torch.int64:
        raise TypeError(f"cross_entropy: expected labels to be class numbers in int64, got {labels.dtype}")
    if logits.is_nested or labels.is_nested:
        raise NotImplementedError("cross_entropy takes no nested tensor: give it their values()")
    rows = logits.movedim(1, -1) if logits.dim() > 2 else logits
    if not logits.dim() or rows.shape[:-1] != labels.shape:
        raise ValueError(
            f"cross_entropy: labels of shape {tuple(labels.shape)} do not fit logits of shape {tuple(logits.shape)}, "
            "whose dimension 1 is the classes"
        )
    losses = wrappers.through("cross_entropy", _losses, [rows, labels[..., None], ignore_index], -1).squeeze(-1)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (labels != ignore_index).sum()


def _losses(logits: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    """Labels and losses have a last dimension of 1 here, so that they line up with the logits' rows."""
    return packaged.cross_entropy(logits, labels[..., 0], packaged.log_sums(logits.detach()), ignore_index)[..., None]


def softmax(x: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
    if dtype is not None:
        _require_tensor("softmax", "x", x)
        x = x.to(dtype)
    elif isinstance(x, Tensor) and _is_narrow_under_autocast(x):
        x = x.float()  # as PyTorch's own
    if wrappers.is_a_wrapper(x):
        rank = max(x.dim(), 1)
        if not -rank <= dim < rank:
            raise IndexError(f"softmax: dim {dim} is out of range for a tensor of {x.dim()} dimensions")
        return wrappers.on_contents("softmax", packaged.softmax, [x, dim % rank - rank], dim % rank - rank, -torch.inf)
    return packaged.softmax(x, dim)


def _is_narrow_under_autocast(x: Tensor) -> bool:
    return x.is_cuda and x.dtype in _NARROW and torch.is_autocast_enabled("cuda")


def _require_tensor(operator: str, name: str, value: object) -> None:
    if not is_tensor_like(value):
        raise TypeError(f"{operator}: expected {name} to be a torch.Tensor, got {type(value).__name__}")
