"""The fixed `actlab::NAME` operators that tracing sees, and the short cut that eager calls take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_compiling

from .gradients import Differentiable, Rule, with_layout
from .library import Operator, needs_gradients, packaged

_LIBRARY = torch.library.Library("actlab", "FRAGMENT")
_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


class Activation:
    """The operators of kernels/NAME.cu. `more` is the schema of the arguments after x."""

    def __init__(self, name: str, more: str = "", *, saves_signs: bool = False) -> None:
        self.name, self.saves_signs = name, saves_signs
        self._built: Operator | None = None
        more = more and f", {more}"
        gradients = "(" + ", ".join(["Tensor"] * (1 + more.count("Tensor"))) + ")"
        self.fixed = self._define("", f"(Tensor x{more}) -> Tensor", self._output)
        signs_schema = f"(Tensor x{more}) -> (Tensor, Tensor)"
        with_signs = self._define("_with_signs", signs_schema, self._output_and_signs) if saves_signs else None
        backward_schema = f"(SymInt[] strides, Tensor grad_y, Tensor saved{more}) -> {gradients}"
        backward = self._define("_backward", backward_schema, self._gradients, with_layout)
        self._rule = Rule(name, self._below_autograd, with_signs, backward)
        _LIBRARY.impl(name, self._with_autograd, "Autograd")
        torch.library.register_vmap(self.fixed, self._batched, lib=_LIBRARY)

    def call(self, x: Tensor, *rest: Any) -> Tensor:
        if (
            is_compiling()
            or type(x) is not Tensor
            or x.is_meta
            or _len_torch_dispatch_stack()
            or _is_tracing()
            or _are_functorch_transforms_active()
        ):
            if not is_compiling() and not torch.overrides.is_tensor_like(x):
                raise TypeError(f"{self.name}: expected a torch.Tensor, got {type(x).__name__}")
            return self.fixed(x, *rest)
        if self._built is None:
            self._built = getattr(packaged(self.name, x.device), self.name)
        return self._built(x, *rest)

    def call_in_place(self, x: Tensor, *rest: Any) -> Tensor:
        """By way of copy_, which gives autograd its version check and its rules for views and leaves."""
        may_need_gradient = getattr(x, "requires_grad", False) is not False  # torch.fx cannot tell
        keeps_x = may_need_gradient and torch.is_grad_enabled() and not self.saves_signs
        y = self.call(x.clone() if keeps_x else x, *rest)
        return x.copy_(y)

    def _define(
        self, suffix: str, schema: str, fake: Callable[..., Any], wrap: Callable[[Any], Any] = lambda body: body
    ) -> Any:
        name = self.name + suffix

        def body(first: Tensor, *rest: Any) -> Any:
            with torch.no_grad():
                return getattr(packaged(self.name, first.device), name)(first, *rest)

        _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
        _LIBRARY.impl(name, wrap(body), "CompositeExplicitAutograd")
        torch.library.register_fake(f"actlab::{name}", fake, lib=_LIBRARY)
        return getattr(torch.ops.actlab, name).default

    def _with_autograd(self, *arguments: Any) -> Tensor:
        if needs_gradients(*arguments):
            return Differentiable.apply(self._rule, *arguments)
        return self._below_autograd(*arguments)

    def _below_autograd(self, *arguments: Any) -> Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return self.fixed(*arguments)

    def _batched(self, info: Any, dims: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
        """The rule for torch.vmap. One launch serves a batch of x, but not a batch of the other tensors."""
        if all(dim is None for dim in dims[1:]):
            return self.fixed(arguments[0].movedim(dims[0], 0), *arguments[1:]), 0
        samples = [
            [value] * info.batch_size if dim is None else value.unbind(dim)
            for value, dim in zip(arguments, dims, strict=True)
        ]
        return torch.stack(list(map(self.fixed, *samples))), 0

    def _output(self, x: Tensor, *rest: Any) -> Tensor:
        if x.dtype not in _DTYPES:
            given = str(x.dtype).removeprefix("torch.")
            raise RuntimeError(f"{self.name}: expected float32, float16, bfloat16 or float64, got {given}")
        dtype = x.dtype
        for row in (value for value in rest if isinstance(value, Tensor)):
            row.expand(x.shape)  # raises if it does not fit
            dtype = torch.promote_types(dtype, row.dtype)
        return torch.empty_like(x, dtype=dtype)

    def _output_and_signs(self, x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        return self._output(x, *rest), x.new_empty(((x.numel() + 7) // 8,), dtype=torch.uint8)

    def _gradients(self, strides: list[int], grad_y: Tensor, saved: Tensor, *rest: Any) -> Any:
        grad_x = grad_y.new_empty_strided(grad_y.shape, strides) if self.saves_signs else torch.empty_like(saved)
        others = [torch.empty_like(value) for value in rest if isinstance(value, Tensor)]
        return (grad_x, *others) if others else grad_x
