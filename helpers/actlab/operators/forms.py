"""A formula's packed, float8 and learned forms. Each is a build of its own, made when it is first used."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import FunctionSchema, parse_schema

from ..compiler.extension import BuiltFunction, Extension
from ..compiler.project import Project
from ..compiler.source import Source
from ..course import location
from . import shapes
from .definition import Definition, bind, define, is_tensor
from .gradients import as_it_comes

LEAST_FOR_LEARNED = 1 << 20  # elements; on fewer, that form would save microseconds and cost a build


def packed(formula: FunctionSchema, project: Callable[[], Project], *, checked: bool | None = None) -> Definition:
    name, kinds = _name_of(formula), list(map(is_tensor, formula.arguments))
    if kinds[:2] != [True, True] or any(kinds[2:]):
        raise AttributeError(f"{name}.packed is for a formula of two tensors, and after them only numbers")
    arguments = ", ".join(["Tensor projection", *_arguments(formula)[2:], "bool interleaved=False"])
    schemas = {"": f"({arguments}) -> Tensor", "_backward": f"(Tensor grad_y, {arguments}) -> Tensor"}
    extension = Extension(functools.partial(_with_form, project, "packed", name, f'"{arguments}"'), checked=checked)
    return _define(extension, f"{name}_packed", schemas, fake=_half_as_wide, takes_a_batch=True, joins_rows=True)


def float8(formula: FunctionSchema, project: Callable[[], Project], *, checked: bool | None = None) -> Definition:
    name, arguments = _name_of(formula), ", ".join([*_arguments(formula), "int group=128"])
    extension = Extension(functools.partial(_with_form, project, "float8", name, f'"{arguments}"'), checked=checked)
    definition = _define(
        extension, f"{name}_float8", {"": f"({arguments}) -> (Tensor, Tensor)"}, fake=_values_and_scales
    )

    def refuse(*_: Any) -> NoReturn:
        raise NotImplementedError(f"{name} in float8 is for inference, and has no gradient")

    return dataclasses.replace(definition, rule=dataclasses.replace(definition.rule, backward=refuse))


def with_learned_form(formula: Definition, extension: Extension) -> Definition:
    """Large calls with a scalar or a row among their tensors go to detail/learned.cuh."""
    schema, name = formula.schema, formula.rule.name

    @functools.cache
    def form(extents: tuple[str, ...]) -> tuple[BuiltFunction, BuiltFunction]:
        results = ", ".join(["Tensor"] * len(extents))
        given = [f'"{", ".join(_arguments(schema))}"', f'"({results})"', *(f"actlab::{one}" for one in extents)]
        project = functools.partial(_with_form, lambda: extension.project, "learned", name, ", ".join(given))
        own = Extension(project, checked=extension.checked)
        return BuiltFunction(own, f"{name}_learned"), BuiltFunction(own, f"{name}_learned_backward")

    def forward(*args: Any, **kwargs: Any) -> Any:
        extents = _extents(bind(schema, args, kwargs) if kwargs else args)
        return (form(extents)[0] if extents else formula.rule.forward)(*args, **kwargs)

    def backward(grad_y: Tensor, *arguments: Any) -> Any:
        extents = _extents(arguments)
        return form(extents)[1](grad_y, *arguments) if extents else formula.rule.backward((), grad_y, *arguments)

    rule = dataclasses.replace(formula.rule, forward=forward, backward=as_it_comes(backward))
    return dataclasses.replace(formula, rule=rule)


def _extents(arguments: Sequence[Any]) -> tuple[str, ...]:
    """Each tensor's, or nothing if the learned form is not for this call."""
    tensors = [one for one in arguments if isinstance(one, Tensor)]
    whole = max(tensors, key=Tensor.numel, default=None)
    if whole is None or whole.numel() < LEAST_FOR_LEARNED or any(one.dim() > whole.dim() for one in tensors):
        return ()

    def extent(one: Tensor) -> str | None:
        if one.shape == whole.shape:
            return "whole_tensor"
        is_a_row = one.shape[-1:] == whole.shape[-1:] == (one.numel(),)
        return "one_value" if one.numel() == 1 else "one_row" if is_a_row else None

    known = tuple(filter(None, map(extent, tensors)))
    return known if len(known) == len(tensors) and len(set(known)) > 1 else ()


def with_group(operator: Callable[..., Any]) -> Callable[..., tuple[Tensor, Tensor]]:
    """A schema has 0 for the group that is a whole row."""

    def call(*args: Any, group: int | None = 128, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if group is not None and (isinstance(group, bool) or not isinstance(group, int) or group < 1):
            raise ValueError(f"expected group to be a positive whole number, or None for whole rows, got {group!r}")
        return operator(*args, **kwargs, group=group or 0)

    return call


@functools.cache
def fingerprint(form: str) -> str:
    """Of the code that a form adds to its formula's."""
    return _header(form, {}, f"\nACTLAB_{form.upper()}()").used_fingerprint


def _header(form: str, texts: dict[str, str], ending: str = "") -> Source:
    return Source.from_text("form", f'#include "detail/{form}.cuh"{ending}', [location.PACKAGED / "kernels"], texts)


def _name_of(schema: FunctionSchema) -> str:
    return schema.name.rpartition(":")[2]


def _arguments(schema: FunctionSchema) -> list[str]:
    return re.findall(r"\w[^,]*", str(schema).partition("(")[2].rpartition(") ->")[0])


def _define(extension: Extension, name: str, schemas: dict[str, str], **options: Any) -> Definition:
    parsed = {name + suffix: parse_schema(name + suffix + text) for suffix, text in schemas.items()}
    return define(extension, name, parsed, is_derived=True, **options)


def _with_form(read_project: Callable[[], Project], form: str, name: str, arguments: str) -> Project:
    """As detail/other_forms.cuh describes."""
    project = read_project()
    (source,) = project.sources
    header = _header(form, source.files)
    text = f"{header.text}\n{source.text}\nACTLAB_{form.upper()}({name}, {arguments})"
    files = source.files | {file: own for file, own in header.files.items() if file != header.name}
    return dataclasses.replace(project, sources=(Source(source.name, text, files),))


def _half_as_wide(projection: Tensor, *_: Any) -> Tensor:
    shapes.broadcast(projection)  # raises for another dtype
    torch._check(projection.dim() > 0, lambda: "expected a projection with an even last dimension")
    torch._check(projection.shape[-1] % 2 == 0, lambda: "expected a projection with an even last dimension")
    return projection.new_empty((*projection.shape[:-1], projection.shape[-1] // 2))


def _values_and_scales(*arguments: Any) -> tuple[Tensor, Tensor]:
    whole, group = shapes.broadcast(*arguments), arguments[-1]
    *rows, width = whole.shape
    values = whole.new_empty(whole.shape, dtype=torch.float8_e4m3fn)
    if not group:
        return values, whole.new_empty((*rows, torch.sym_min(width, 1)), dtype=torch.float32)
    return values, whole.new_empty((-(-width // group), *rows), dtype=torch.float32).movedim(0, -1)
