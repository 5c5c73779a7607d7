"""The namespaces under which tracers see a learner's operator."""

import ast
import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._C import FunctionSchema

from ..common.cpp_text import words
from ..compiler.extension import Extension
from ..compiler.project import Project
from ..compiler.source import digest
from ..course import releases


@dataclass(frozen=True)
class Fake:
    """A function that was given to register_fake."""

    function: Callable[..., Any]
    text: str | None  # unlike its bytecode, the same under every Python. None if its source cannot be found

    @property
    def behaviour(self) -> object:
        return behaviour(self.function)


def of_build(extension: Extension, name: str, fake: Fake | None) -> str:
    """For torch.compile and the other tracers. Inductor caches by name, so this is new with every change."""
    return f"actlab_{digest(extension.project, extension.checked, name, fake and fake.behaviour, _own_code())}"


def for_export(project: Project, schema: FunctionSchema, fake: Fake | None) -> str:
    """A saved program outlives a release, so here the course's own code does not count, and nor do comments."""
    (name, text), *headers = project.all_sources[-1].files.items()
    own = [name if releases.is_the_courses_code(name, text) else words(text)]
    own += [words(text) for name, text in headers if not releases.is_the_courses_code(name, text)]
    declared = fake and ((fake.text, _constants(fake.function)) if fake.text else fake.behaviour)
    arguments = [(one.name, str(one.real_type)) for one in schema.arguments]
    return f"actlab_{digest(own, schema.name.rpartition(':')[2], arguments, len(schema.returns), declared)}"


@functools.cache
def _own_code() -> str:
    return digest([path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))])


def text_of(function: types.FunctionType) -> str | None:
    """Its definition, without its name, decorators, comments and layout."""
    try:
        tree = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError):
        return None
    texts = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            continue
        name, first = getattr(node, "name", "<lambda>"), [*getattr(node, "decorator_list", []), node][0]
        if (name, first.lineno) == (function.__code__.co_name, function.__code__.co_firstlineno):
            vars(node).update(name="_", decorator_list=[])
            texts.append(ast.unparse(node))
    return "\n".join(texts) or None


def behaviour(value: object) -> object:
    """What a function does under this Python, without its name, file, lines and address."""
    if isinstance(value, types.FunctionType):
        return behaviour(value.__code__), value.__defaults__, _constants(value)
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, list(map(behaviour, value.co_consts))
    return value


def _constants(function: Callable[..., Any]) -> list[object]:
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    return [one for one in captured if isinstance(one, int | float | str | tuple | torch.dtype)]
