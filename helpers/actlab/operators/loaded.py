"""An operator of a cell or a file, as opposed to the course's own in `actlab::`."""

import dataclasses
import types
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

from ..compiler import toolchain
from ..compiler.extension import Extension
from ..compiler.source import Source
from ..emulator.session import Session
from . import dispatcher, former_names, names, shapes
from .definition import Definition
from .names import Fake
from .operator import Operator


class _Name:
    """Nothing can be registered twice. So under a name that several builds share, the kernels are the latest one's."""

    def __init__(self, namespace: str, definition: Definition, before_fake: Callable[[], None]) -> None:
        self.definition, rule = definition, definition.rule

        def latest(part: str) -> Callable[..., Any]:
            return lambda *arguments: getattr(self.definition.rule, part)(*arguments)

        with_signs = rule.with_signs and latest("with_signs")
        rule = dataclasses.replace(rule, forward=latest("forward"), backward=latest("backward"), with_signs=with_signs)
        self.operator = dispatcher.register(namespace, dataclasses.replace(definition, rule=rule), before_fake)


_names: dict[str, _Name] = {}


class LoadedOperator(Operator):
    def __init__(self, extension: Extension, definition: Definition) -> None:
        self.extension = extension
        self.declared_fake: Fake | None = None
        super().__init__(definition)

    @property
    def source(self) -> Source:
        return self.extension.project.all_sources[-1]

    def _register(self) -> None:
        extension, fake = self.extension, self.declared_fake
        self._namespace = names.of_build(extension, self._name, fake)
        self._lasting_namespace = names.for_export(extension.project, self._definition.schema, fake)
        self._opoverload, self._exported = self._serve(self._namespace), self._serve(self._lasting_namespace)
        self._serve(former_names.namespace(extension, self._name, fake))

    def _serve(self, namespace: str) -> OpOverload:
        if namespace not in _names:
            _names[namespace] = _Name(namespace, self._definition, self._require_shape)
        _names[namespace].definition = self._definition
        return _names[namespace].operator

    def _for_export(self) -> OpOverload:
        return self._exported if is_dynamo_compiling() else self._serve(self._lasting_namespace)

    def _try_shapes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        is_slow_to_build = toolchain.device().type == "cuda" and not self.extension.takes_dry_runs
        if self._surprise or (is_slow_to_build and self._on_gpu):
            return
        if is_slow_to_build:
            raise shapes.undeclared(self._name, "has not run yet")
        try:
            # No block runs, since only the host code decides the shapes.
            with _disable_current_modes(), torch.no_grad(), Session(edge_blocks=-1, is_quiet=True):
                small_args, small_kwargs = shapes.small_and_real((args, kwargs))
                result = self._bare(*small_args, **small_kwargs)
        except RuntimeError as error:
            what = f"could not be tried on small tensors ({str(error).splitlines()[0]})"
            raise shapes.undeclared(self._name, what) from None
        self._note_shapes(small_args[0] if small_args else small_kwargs[self._arguments[0].name], result)

    def register_fake(self, fake: Callable[..., Any], /) -> Callable[..., Any]:
        """Declares the results: `fake` takes the operator's arguments, and returns empty tensors like them."""
        if not isinstance(fake, types.FunctionType):
            raise TypeError(f"{self._name}.register_fake: expected a function, got {type(fake).__name__}")
        self.declare(Fake(fake, names.text_of(fake)))
        return fake

    def declare(self, fake: Fake) -> None:
        self.declared_fake = fake
        self._definition = dataclasses.replace(self._definition, fake=fake.function)
        self._register()

    def await_declaration(self, why: str) -> None:
        """Until register_fake is called, tracers get an error and no guess."""
        self._surprise = why

    def __repr__(self) -> str:
        return f"<operator {self._name} of {self.extension.project.name}>"
