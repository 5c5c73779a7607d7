"""The course's own operators, `actlab::NAME`, whatever a learner has done to their copy of the kernels."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._C import parse_schema

from ..compiler import macros
from ..compiler.extension import Extension
from ..compiler.project import Kind, Project
from ..compiler.source import Source, read_text
from ..course import location
from . import forms, shapes
from .definition import Definition, define
from .library import Library, library_for
from .operator import Operator


def _path(name: str) -> Path:
    return location.PACKAGED / "kernels" / f"{name}.cu"


@functools.cache
def packaged_source(name: str) -> Source:
    return Source.from_file(_path(name))


def packaged_project(name: str) -> Project:
    return Project(Kind.STABLE, (packaged_source(name),))


@functools.cache
def packaged(name: str, device: torch.device) -> Library:
    return library_for(packaged_project(name), device)


def _operator(
    file: str, name: str, fake: Callable[..., Any], *, takes_a_batch: bool = True, **options: Any
) -> Operator:
    """As kernels/FILE.cu declares it. That is read and not built, so that importing builds nothing."""
    declared = {one.name: one for one in macros.declarations_in(read_text(_path(file)))}
    schemas = {key: parse_schema(key + schema) for one in declared.values() for key, schema in one.schemas.items()}
    extension = Extension(functools.partial(packaged_project, file))
    options.setdefault("is_derived", declared[name].macro != "OPERATOR" and f"{name}_backward" not in declared)
    return Operator(define(extension, name, schemas, fake=fake, takes_a_batch=takes_a_batch, **options))


def _gate_as(form: Callable[..., Definition], gate: Operator) -> Operator:
    return Operator(form(gate._definition.schema, functools.partial(packaged_project, "gated")))


def activation(name: str) -> Operator:
    return _operator(name, name, functools.partial(_output, name))


def _softmax_output(x: Tensor, dim: int) -> Tensor:
    x.transpose(dim, dim)  # raises if there is no such dimension
    return _output("softmax", x).new_empty(x.shape)


def _log_sums(logits: Tensor) -> Tensor:
    return _output("cross_entropy", logits).new_empty((*logits.shape[:-1], 2), dtype=_wide(logits))


def _losses(logits: Tensor, labels: Tensor, *_: Any) -> Tensor:
    return labels.new_empty(labels.shape, dtype=_wide(logits))


def _wide(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _output(name: str, x: Tensor, *rest: Any) -> Tensor:
    if x.dtype not in shapes.FLOATS:
        given = str(x.dtype).removeprefix("torch.")
        raise RuntimeError(f"{name}: expected float32, float16, bfloat16 or float64, got {given}")
    dtype = x.dtype
    for row in (value for value in rest if isinstance(value, Tensor)):
        row.expand(x.shape)  # raises if it does not fit
        dtype = torch.promote_types(dtype, row.dtype)
    return torch.empty_like(x, dtype=dtype)


relu, leaky_relu, selu, swish, fused_chain = map(activation, ["relu", "leaky_relu", "selu", "swish", "fused_chain"])
swiglu, geglu, geglu_tanh = (_operator("gated", name, shapes.broadcast) for name in ["swiglu", "geglu", "geglu_tanh"])
softmax = _operator("softmax", "softmax", _softmax_output, takes_a_batch=False)
swiglu_packed, geglu_packed, geglu_tanh_packed = (_gate_as(forms.packed, one) for one in (swiglu, geglu, geglu_tanh))
swiglu_float8 = forms.with_group(_gate_as(forms.float8, swiglu))
rms_norm = _operator("norm_and_loss", "rms_norm", shapes.of_rows, joins_rows=True)
log_sums = _operator("norm_and_loss", "log_sums", _log_sums, joins_rows=True)
cross_entropy = _operator("norm_and_loss", "cross_entropy", _losses, takes_a_batch=False, is_derived=True)
