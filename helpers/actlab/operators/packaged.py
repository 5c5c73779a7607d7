"""The course's own operators, `actlab::NAME`, whatever a learner has done to their copy of the kernels."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._C import parse_schema

from ..compiler.extension import Extension
from ..compiler.project import Project
from ..compiler.source import Source
from ..course import location
from .definition import define
from .library import Library, library_for
from .operator import Operator
from .shapes import FLOATS


@functools.cache
def packaged_source(name: str) -> Source:
    return Source.from_file(location.PACKAGED / "kernels" / f"{name}.cu")


@functools.cache
def packaged(name: str, device: torch.device) -> Library:
    return library_for(Project((packaged_source(name),)), device)


def activation(name: str, more: str = "", *, saves_signs: bool = False) -> Operator:
    """The operator of kernels/NAME.cu, described here so that importing builds nothing. `more` follows x."""
    arguments = ", ".join(filter(None, ["Tensor x", more]))
    gradients = ", ".join(["Tensor"] * arguments.count("Tensor"))
    texts = [f"{name}({arguments}) -> Tensor"]
    texts += [
        f"{name}_{part}(Tensor grad_y, {arguments}) -> ({gradients})" for part in ("backward", "backward_strided")
    ]
    texts += [f"{name}_with_signs({arguments}) -> (Tensor, Tensor)"] if saves_signs else []
    schemas = {schema.name: schema for schema in map(parse_schema, texts)}
    extension = Extension(lambda: Project((packaged_source(name),)))
    return Operator(
        "actlab", define(extension, name, schemas, fake=functools.partial(_output, name), takes_a_batch=True)
    )


def _output(name: str, x: Tensor, *rest: Any) -> Tensor:
    if x.dtype not in FLOATS:
        given = str(x.dtype).removeprefix("torch.")
        raise RuntimeError(f"{name}: expected float32, float16, bfloat16 or float64, got {given}")
    dtype = x.dtype
    for row in (value for value in rest if isinstance(value, Tensor)):
        row.expand(x.shape)  # raises if it does not fit
        dtype = torch.promote_types(dtype, row.dtype)
    return torch.empty_like(x, dtype=dtype)


relu = activation("relu", saves_signs=True)
leaky_relu = activation("leaky_relu", "float negative_slope=0.01", saves_signs=True)
selu = activation("selu")
swish = activation("swish")
fused_chain = activation("fused_chain", "Tensor add_value")
