"""A kernel's parameter types, from the compiler's own name for the type of its function."""

import ctypes
import functools
import re
from dataclasses import dataclass

import torch

from .declarations import Declaration, split_at_commas

_DTYPES = {
    "float": torch.float32, "double": torch.float64, "__half": torch.float16, "__nv_bfloat16": torch.bfloat16,
    "bool": torch.bool, "char": torch.int8, "signed char": torch.int8, "unsigned char": torch.uint8,
    "short": torch.int16, "unsigned short": torch.uint16, "int": torch.int32, "unsigned int": torch.uint32,
    "long": torch.int64, "unsigned long": torch.uint64, "long long": torch.int64, "unsigned long long": torch.uint64,
}  # fmt: skip
_VECTOR_ELEMENTS = {"uchar": "unsigned char", "ushort": "unsigned short", "uint": "unsigned int"}
_VECTOR_ELEMENTS |= {"ulong": "unsigned long", "longlong": "long long", "ulonglong": "unsigned long long"}
_EMULATORS_NAMES = {"Float16": "__half", "BFloat16": "__nv_bfloat16"}


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # as C++ spells it
    dtype: torch.dtype | None  # of a number, or of what a pointer points to; None if PyTorch has none for that
    is_pointer: bool
    is_writable: bool


def parameters(declaration: Declaration, mangled: str) -> tuple[Parameter, ...]:
    """`mangled` names something whose last brackets hold the kernel's parameter types."""
    spelled = as_cuda_spells_it(demangled(mangled))
    types = split_at_commas(spelled[spelled.index("void (") + len("void (") :].removesuffix(">()").removesuffix(")"))
    names = [*declaration.parameter_names, *[""] * len(types)]
    return tuple(_parameter(names[place] or f"parameter {place + 1}", one) for place, one in enumerate(types))


def as_cuda_spells_it(name: str) -> str:
    pattern = r"emulator::Narrow(Pair)?<emulator::(\w+)>"
    return re.sub(pattern, lambda found: _EMULATORS_NAMES[found[2]] + "2" * bool(found[1]), name)


def _parameter(name: str, spelled: str) -> Parameter:
    is_pointer, is_constant = spelled.endswith("*"), spelled.endswith(("const*", "const volatile*"))
    base = re.sub(r"( const)?( volatile)?\*$", "", spelled)
    element = base if base in _DTYPES or not is_pointer else re.sub(r"[1-4]$", "", base)
    usual = {"long": "int64_t", "unsigned long": "uint64_t"}.get(base.replace("long long", "long"), base)
    readable = f"{'const ' * is_constant}{usual}{'*' * is_pointer}"
    dtype = _DTYPES.get(_VECTOR_ELEMENTS.get(element, element))
    return Parameter(name, readable, dtype, is_pointer, is_pointer and not is_constant)


@functools.lru_cache(maxsize=1024)
def demangled(name: str) -> str:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    address = demangle(name.encode(), None, None, None)
    try:
        return ctypes.string_at(address).decode() if address else name
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(address))
