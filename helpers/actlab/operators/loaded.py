"""An operator of a cell or a file, as opposed to the course's own in `actlab::`."""

import dataclasses
import types
from collections.abc import Callable
from typing import Any

from torch._ops import OpOverload

from ..compiler.extension import Extension
from ..compiler.source import Source
from . import dispatcher, former_names, names
from .definition import Definition
from .names import Fake
from .operator import Operator

# By namespace, since nothing can be registered twice: the code that it runs, and the operator.
_registered: dict[str, tuple[object, OpOverload]] = {}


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
        code = self.source.fingerprint, fake and fake.behaviour

        def under(namespace: str) -> OpOverload | None:
            """None if other code has taken it, which differs only in an edit to one of the course's headers."""
            if namespace not in _registered:
                _registered[namespace] = code, dispatcher.register(namespace, self._definition, self._require_shape)
            return _registered[namespace][1] if _registered[namespace][0] == code else None

        self._namespace = names.of_build(extension, self._name, fake)
        own = under(self._namespace)
        assert own
        self._opoverload = own
        self._for_export = under(names.for_export(extension.project, self._definition.schema, fake)) or own
        under(former_names.namespace(extension, self._name, fake))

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
