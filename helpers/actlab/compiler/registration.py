"""Makes a file's operator registrations safe to load: PyTorch aborts the process on a bad one."""

import functools
import re

import torch

from ..common.cpp_text import apply_edits, code_only, partner
from ..common.errors import BuildError
from .source import Source

_LIBRARY = re.compile(r"\b(?:STABLE_)?TORCH_LIBRARY(?:_IMPL|_FRAGMENT)?\s*\(\s*(\w+)")
_STRING = re.compile(r'"((?:\\.|[^"\\])*)"')


def with_namespace(text: str, namespace: str) -> str:
    """Moves every operator into `namespace`, so that an edited file can be loaded beside the old one."""
    return apply_edits(text, [(*match.span(1), namespace) for match in _LIBRARY.finditer(code_only(text))])


def check_schemas(source: Source) -> None:
    seen = set()
    for match in re.finditer(r"\bACTLAB_OPERATOR\s*(\()\s*(\w+)|\.def\s*(\()", source.code):
        start = match.start(1) if match[1] else match.start(3)
        arguments = source.text[start : partner(source.code, start)]
        schema = (match[2] or "") + "".join(_STRING.findall(arguments)).replace('\\"', '"')
        if "(" not in schema or not (match[1] or _in_registration(source.code, start)):
            continue
        try:
            parsed = torch._C.parse_schema(schema)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[0].rstrip(":")
            raise BuildError(f"{source.name}: PyTorch cannot read the schema {schema!r}: {cause}") from None
        if match[1] and (parsed.name, parsed.overload_name) in seen:
            raise BuildError(f"{source.name} registers the operator {parsed.name} twice")
        seen.add((parsed.name, parsed.overload_name))


def _in_registration(code: str, position: int) -> bool:
    """pybind11 has a `.def` too, which takes no schema."""
    bodies = (code.find("{", match.end()) for match in _LIBRARY.finditer(code))
    return any(0 <= start < position < (partner(code, start) or len(code)) for start in bodies)


def operator_names() -> frozenset[str]:
    return frozenset(torch._C._dispatch_get_all_op_names())


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "IMPL")


def skip_autograd(operator: torch._ops.OpOverload) -> None:
    """Gradients are dealt with before a built operator is called, so it can skip PyTorch's fall-back for them."""
    keys = ("Autograd", "AutogradCPU", "AutogradCUDA", "CompositeImplicitAutograd")
    if not any(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key) for key in keys):
        _library(operator.namespace).impl(operator, torch.library.fallthrough_kernel, "Autograd")


def operators_in(namespace: str, names: frozenset[str]) -> dict[str, torch._ops.OpOverload]:
    own = sorted(name.removeprefix(f"{namespace}::") for name in names if name.startswith(f"{namespace}::"))
    return {name: getattr(getattr(torch.ops, namespace), name).default for name in own if "." not in name}
