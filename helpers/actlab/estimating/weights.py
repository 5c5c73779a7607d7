"""Keeps an estimate from changing a model: its weights, their gradients, what it caches, and its optimizer."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ..common.errors import Declined
from ..emulator.placeholders import Placeholders


class _BeforeAutograd(TorchFunctionMode):
    """Any tensor that collects a gradient has its placeholder do so, wherever the function got it from."""

    def __init__(self, placeholders: Placeholders) -> None:
        super().__init__()
        self._placeholders = placeholders

    def _replaced(self, tensor: Tensor) -> Tensor:
        return self._placeholders.replace(tensor) if tensor.requires_grad else tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Tensor, self._replaced, (args, kwargs or {}))
        return func(*args, **kwargs)


def _decline_step(optimizer: torch.optim.Optimizer, *_: object) -> NoReturn:
    raise Declined(
        f"it calls {type(optimizer).__name__}.step, which is outside the model: estimate forward and backward"
    )


@contextlib.contextmanager
def on_placeholders(placeholders: Placeholders, given: Iterable[Any]) -> Iterator[None]:
    """Modules among `given`, and any other once it is called, hold placeholders until the end."""
    before: dict[nn.Module, list[tuple[dict[str, Any], dict[str, Any]]]] = {}

    def replace_in(top: nn.Module, _: object = None) -> None:
        for module in [one for one in top.modules() if one not in before] if top not in before else ():
            tables: list[dict[str, Any]] = [module._parameters, module._buffers]
            before[module] = [(table, dict(table)) for table in (*tables, vars(module))]
            if any(nn.parameter.is_lazy(one) for table in tables for one in table.values()):
                raise Declined(f"its {type(module).__name__} has no weights yet: call it once first")
            with torch._C.DisableTorchFunction():
                for table in tables:
                    table.update(placeholders.replace(dict(table)))

    try:
        for one in given:
            if isinstance(module := getattr(one, "__self__", one), nn.Module):  # or that of a method
                replace_in(module)
        with (
            torch.nn.modules.module.register_module_forward_pre_hook(replace_in),
            register_optimizer_step_pre_hook(_decline_step),
            _BeforeAutograd(placeholders),
        ):
            yield
    finally:
        for table, contents in (pair for pairs in before.values() for pair in pairs):
            table.clear()
            table.update(contents)
