"""Gives modules placeholders for weights while a function runs, so that backward finds them and changes no real one."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..emulator.placeholders import Placeholders, placeholder_behind


@contextlib.contextmanager
def on_placeholders(placeholders: Placeholders, given: Iterable[Any]) -> Iterator[None]:
    """For the modules among `given`, and for any other once it is called."""
    originals: list[tuple[dict[str, Any], str, Tensor]] = []
    replacements: dict[Tensor, Tensor] = {}  # one for a weight that several modules share
    done: set[nn.Module] = set()

    def replace_in(top: nn.Module, _: object = None) -> None:
        for module in top.modules() if top not in done else ():
            done.add(module)
            tables: list[dict[str, Any]] = [module._parameters, module._buffers]
            for table, name, own in [(one, *pair) for one in tables for pair in one.items()]:
                if own is None or placeholder_behind(own):
                    continue
                if own not in replacements:
                    replacements[own] = placeholders.replace(own)
                originals.append((table, name, own))
                table[name] = replacements[own]

    try:
        for module in (one for one in given if isinstance(one, nn.Module)):
            replace_in(module)
        with torch.nn.modules.module.register_module_forward_pre_hook(replace_in):
            yield
    finally:
        for table, name, own in originals:
            table[name] = own
