"""Makes a file's operator registrations safe to load: PyTorch aborts the process on a bad one."""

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


def namespaces(source: Source) -> set[str]:
    return set(_LIBRARY.findall(source.code))


def check_schemas(source: Source) -> None:
    seen = set()
    call = r"\bACTLAB_OPERATOR\s*(\()\s*(\w+)" + ("" if "PYBIND11_MODULE" in source.code else r"|\.def\s*(\()")
    for match in re.finditer(call, source.code):
        start = match.start(1) if match[1] else match.start(3)
        arguments = source.text[start : partner(source.code, start)]
        schema = (match[2] or "") + "".join(_STRING.findall(arguments)).replace('\\"', '"')
        if "(" not in schema:
            continue
        try:
            parsed = torch._C.parse_schema(schema)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[0].rstrip(":")
            raise BuildError(f"{source.name}: PyTorch cannot read the schema {schema!r}: {cause}") from None
        if match[1] and (parsed.name, parsed.overload_name) in seen:
            raise BuildError(f"{source.name} registers the operator {parsed.name} twice")
        seen.add((parsed.name, parsed.overload_name))


def registered_operators(namespace: str) -> dict[str, torch._ops.OpOverload]:
    prefix = f"{namespace}::"
    names = [name.removeprefix(prefix) for name in torch._C._dispatch_get_all_op_names() if name.startswith(prefix)]
    return {name: getattr(getattr(torch.ops, namespace), name).default for name in sorted(names) if "." not in name}
